/*
 * A shard: the part of a device that one lock guards. It has some of the device's QPs, with their
 * CQs and SRQs, and all that the transport changes on their behalf. It is passive: an engine, or a
 * simulation, runs it.
 */
#ifndef SV_DEVICE_SHARD_H
#define SV_DEVICE_SHARD_H

#include "device/device.h"
#include "device/messenger.h"
#include "packet/slot.h"

struct sv_shard {
	struct sv_device *device;
	struct sv_list ready;  /* QPs with something to transmit, served in turn. */
	struct sv_list acking; /* QPs that owe an ACK when the current batch of packets ends. */
	struct sv_timers timers;
	const struct sv_messenger *messenger;

	struct sv_table qps;	/* struct sv_qp, by number. */
	struct sv_table srqs;	/* XRC SRQs, by number. */
	uint32_t last_token;	/* Pairs control messages with their answers. */
	uint32_t last_qp_index; /* These two count through the numbers of all the leases. */
	uint32_t last_srq_index;

	uint32_t armed_cqs; /* Of those that some queue uses. */
	uint16_t slot;	    /* The first lease, by which peers know it. 0 until it has one. */
	uint16_t lease_count;
	uint16_t leases[SV_MAX_LEASES];
	uint64_t counters[SV_COUNTER_COUNT];
	struct sv_list groups; /* struct sv_group */
	struct sv_random random;
};

/* The caller has zeroed it, and sets `messenger`. */
static inline void sv_shard_init(struct sv_shard *shard, struct sv_device *device)
{
	shard->device = device;
	sv_list_init(&shard->ready);
	sv_list_init(&shard->acking);
	sv_list_init(&shard->groups);
	sv_timers_init(&shard->timers);
}

static inline bool sv_shard_has_slot(const struct sv_shard *shard, uint16_t slot)
{
	for (unsigned int i = 1; i < shard->lease_count; i++)
		if (shard->leases[i] == slot)
			return true;
	return slot == shard->slot;
}

static inline void sv_count(struct sv_shard *shard, enum sv_counter counter)
{
	shard->counters[counter]++;
}

#endif
