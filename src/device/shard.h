/*
 * A shard: the part of a device that one lock guards. It has some of the device's QPs, with their
 * CQs and SRQs, and all that the transport changes on their behalf. It is passive: an engine, or a
 * simulation, runs it.
 */
#ifndef SV_DEVICE_SHARD_H
#define SV_DEVICE_SHARD_H

#include "device/device.h"
#include "device/messenger.h"

struct sv_shard {
	struct sv_device *device;
	struct sv_list ready;  /* QPs with something to transmit, served in turn. */
	struct sv_list acking; /* QPs that owe an ACK when the current batch of packets ends. */
	struct sv_timers timers;
	const struct sv_messenger *messenger;

	struct sv_table qps;  /* struct sv_qp, by number. */
	struct sv_table srqs; /* XRC SRQs, by number. */
	uint32_t last_token;  /* Pairs control messages with their answers. */
	uint16_t last_qp_index;
	uint16_t last_srq_index;

	uint32_t armed_cqs;
	uint8_t slot; /* 0 until its engine has started. */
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

static inline void sv_count(struct sv_shard *shard, enum sv_counter counter)
{
	shard->counters[counter]++;
}

#endif
