/* The packets that faults hold back, in order for each QP and direction. Needs the engine's lock.
 */
#ifndef SV_TAP_FLOW_H
#define SV_TAP_FLOW_H

#include "device/qp.h"
#include "tap/faults.h"

#define SV_HELD_CLASSES 11

struct sv_tap;

/* A packet or a burst, with its way on. */
struct sv_parcel {
	struct sv_packet packet;
	struct sv_route route;
	const uint8_t *payload;
	uint32_t src_qp;
	uint16_t slot; /* The other end's in shared memory, or 0 for the network. */
	bool is_inbound;
	bool came_with_route;
};

struct sv_lane {
	struct sv_tap *tap;
	struct sv_list delayed; /* In order; only the first one's time matters. */
	struct sv_timer delay;
	struct sv_held *overtaken; /* Waits for the next packet to pass it, or NULL. */
	struct sv_timer reorder;
};

/* What the tap knows of one QP. */
struct sv_flow {
	struct sv_tally tally;
	struct sv_list node;
	struct sv_lane lanes[2]; /* Outwards and inwards. */
};

/* NULL if memory is short. */
struct sv_flow *sv_flow_create(struct sv_tap *tap, uint32_t qp_number, uint32_t qp_ordinal);
/* Sends what it holds on its way out, drops what was coming in, and frees it. */
void sv_flow_destroy(struct sv_flow *flow);
/* Lets all that it holds go on, ahead of its time. */
void sv_flow_release(struct sv_flow *flow);
/* In a forked child, whose timers are cleared: drops what the parent holds. */
void sv_flow_forked(struct sv_flow *flow);

/* Frees the memory of the packets that have gone on, which is kept for the next. */
void sv_flow_free_spares(struct sv_tap *tap);

/* Lets a parcel go on at the time `due`, or at once if that is 0, but behind those that wait. */
void sv_flow_pass(struct sv_flow *flow, const struct sv_parcel *parcel, uint64_t due);
/* The same, but the next parcel goes first if it comes within `patience`. */
void sv_flow_pass_second(struct sv_flow *flow, const struct sv_parcel *parcel, uint64_t due,
			 uint64_t patience);

#endif
