/*
 * The tap between the transport and the links: it records packets and applies faults to them.
 *
 * The capture shows what is on the link: after the faults of the sender, and before those of the
 * receiver. While none of this is asked for, no packet comes here. Everything needs the engine's
 * lock.
 */
#ifndef SV_TAP_TAP_H
#define SV_TAP_TAP_H

#include "link/link.h"
#include "tap/capture.h"
#include "tap/flow.h"
#include "tap/timeline.h"

/* The bytes that may be held back before senders wait. */
#define SV_MOST_DELAYED ((size_t)16 << 20)
#define SV_MOST_ON_A_LINK ((size_t)256 << 20)

struct sv_tap_ops {
	/* Hands a parcel to its link, which must not lose it for want of room. */
	void (*send)(struct sv_tap *tap, const struct sv_parcel *parcel);
	/* Hands an arrival to the transport. */
	void (*deliver)(struct sv_tap *tap, const struct sv_incoming *incoming);
	/* Called when held packets have left, so that senders may go on. */
	void (*relieved)(struct sv_tap *tap);
};

struct sv_tap {
	struct sv_device *device;
	struct sv_shard *shard;
	const struct sv_tap_ops *ops;

	struct sv_device *const *devices; /* These four are the whole process's. */
	struct sv_faults *faults;
	struct sv_capture *capture;
	struct sv_timeline *timeline;

	struct sv_list flows;
	struct sv_flow *management; /* QP 1's. */
	struct sv_flow *multicast;  /* Of what arrives for any group. */
	size_t held_bytes[2];	    /* Outwards and inwards. */
	struct sv_list spares[SV_HELD_CLASSES];
	struct sv_list waiting; /* The QPs whose link has a full queue. */
	struct sv_timer room;
	uint64_t room_at;
	uint64_t last_multicast; /* Its sender and PSN: it leaves once for each member. */
	uint8_t staging[SV_MAX_BURST];
};

/* The caller has zeroed it, and sets `ops` and what is the whole process's. */
void sv_tap_init(struct sv_tap *tap, struct sv_shard *shard);

/* Takes anything but a control message. Never SV_SEND_FULL: ask the next two first. */
enum sv_send_result sv_tap_send(struct sv_tap *tap, const struct sv_outgoing *outgoing,
				uint16_t slot);
bool sv_tap_is_full(const struct sv_tap *tap);
/* True if the packet's link has a full queue. Its QP is then made ready when that has room. */
bool sv_tap_makes_wait(struct sv_tap *tap, struct sv_qp *qp, const struct sv_outgoing *outgoing);
/* Takes an arrival that is no control message. `sender_capture` is from a ring's greeting. */
void sv_tap_receive(struct sv_tap *tap, const struct sv_incoming *incoming,
		    uint64_t sender_capture);
/* The last step of a parcel that no fault holds any longer. */
void sv_tap_emit(struct sv_tap *tap, const struct sv_parcel *parcel);

/* Made on first use; NULL if memory is short. */
struct sv_flow *sv_tap_flow(struct sv_tap *tap, struct sv_qp *qp);
/* Sends what is held for a QP that is going away, and frees its flow. */
void sv_tap_forget_qp(struct sv_tap *tap, struct sv_qp *qp);
/* Lets everything that is held go on, ahead of its time. */
void sv_tap_release_all(struct sv_tap *tap);
/* In a forked child, whose timers are cleared: drops what the parent holds. */
void sv_tap_forked(struct sv_tap *tap);

#endif
