/*
 * The tap between the transport and the links: it captures packets and applies faults to them.
 *
 * Faults act on what a process sends, and the capture shows what then goes on the link. While
 * neither is asked for, no packet comes here. Everything needs the engine's lock.
 */
#ifndef SV_TAP_TAP_H
#define SV_TAP_TAP_H

#include "device/qp.h"
#include "link/link.h"
#include "tap/capture.h"
#include "tap/faults.h"

/* A packet or a burst in our own memory, with its way out. */
struct sv_parcel {
	struct sv_packet packet;
	struct sv_route route;
	const uint8_t *payload;
	uint32_t src_qp;
	uint16_t slot; /* The receiver's in shared memory, or 0 for the network. */
};

/* What the tap knows of one QP. */
struct sv_flow {
	struct sv_tally tally;
	struct sv_tap *tap;
	struct sv_list node;
	struct sv_list delayed; /* In order; only the first one's time matters. */
	struct sv_timer delay;
	struct sv_held *overtaken; /* Waits for the next packet to pass it, or NULL. */
	struct sv_timer reorder;
};

struct sv_tap {
	struct sv_device *device;
	struct sv_shard *shard;
	/* Hands a parcel to its link, which must not lose it for want of room. */
	void (*send)(struct sv_tap *tap, const struct sv_parcel *parcel);
	/* Called when held packets have left, so that senders may go on. */
	void (*relieved)(struct sv_tap *tap);

	struct sv_faults *faults; /* These two are the whole process's. */
	struct sv_capture *capture;
	struct sv_list flows;
	struct sv_flow *management; /* QP 1's. */
	size_t held_bytes;
	uint64_t last_multicast; /* Its sender and PSN: it leaves once for each member. */
	uint8_t staging[SV_MAX_BURST];
};

/* The caller has zeroed it, and sets the two calls, `faults` and `capture`. */
void sv_tap_init(struct sv_tap *tap, struct sv_shard *shard);

/* Takes anything but a control message. Never SV_SEND_FULL: ask sv_tap_is_full() first. */
enum sv_send_result sv_tap_send(struct sv_tap *tap, const struct sv_outgoing *outgoing,
				uint16_t slot);
/* Sees an arrival. `sender_capture` is from a ring's greeting. False if it is to be dropped. */
bool sv_tap_receive(struct sv_tap *tap, const struct sv_incoming *incoming,
		    uint64_t sender_capture);
bool sv_tap_is_full(const struct sv_tap *tap);

/* Made on first use; NULL if memory is short. */
struct sv_flow *sv_tap_flow(struct sv_tap *tap, struct sv_qp *qp);
/* Sends what is held for a QP that is going away, and frees its flow. */
void sv_tap_forget_qp(struct sv_qp *qp);
/* Sends everything that is held, ahead of its time. */
void sv_tap_release_all(struct sv_tap *tap);
/* In a forked child, whose timers are cleared: drops what the parent holds. */
void sv_tap_forked(struct sv_tap *tap);

#endif
