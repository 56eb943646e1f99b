/*
 * The strict device: uses the freedoms in config/quirk_table.h that take more than another limit.
 *
 * Whether a quirk strikes depends only on the seed, the QP's place in the order of creation and the
 * request's number. Delays are bounded and grow rare, so a long run is hardly slower for them.
 * Everything here needs the process's lock, which all the shards of a strict device share.
 */
#ifndef SV_STRICT_STRICT_H
#define SV_STRICT_STRICT_H

#include "device/observer.h"

/* One for the process. */
struct sv_strict {
	struct sv_list stages; /* Oldest first. */
	uint32_t stage_count;
	uint64_t staged_bytes;
	struct sv_list holding; /* The QPs that hold completions back. */
	uint32_t armings;
	uint32_t failures; /* The failed completions that were polled. */
	uint64_t noted;	   /* The quirks that the journal knows to have struck. */
};

/* A delay of one QP. It lasts while its timer runs. */
struct sv_delay {
	struct sv_timer timer;
	uint32_t decided; /* The request for which it was last considered, plus one. */
};

struct sv_strict_qp {
	struct sv_qp *qp;
	struct sv_delay start;
	struct sv_delay answer;

	struct sv_timer data_timer;
	uint32_t data_timeouts; /* Each may have kept a program waiting that watches its memory. */
	struct sv_timer write_timer;
	uint32_t staged_write; /* The MSN of the WRITE that is staged, while that timer runs. */
	bool holds_ack;

	struct sv_list node;	/* In `holding`. */
	struct sv_list held[2]; /* The completions of its sends, and of its receives. */
	struct sv_timer completion_timer;
};

/* Gives them one strict device. Returns 0 or ENOMEM. */
int sv_strict_start(struct sv_device *const *devices, unsigned int count);
/* False if memory is short. */
bool sv_strict_add_qp(struct sv_qp *qp);
/* Before a QP is reset, and with `for_good` before it is destroyed. Harmless for any QP. */
void sv_strict_forget_qp(struct sv_qp *qp, bool for_good);
/* Shows all that has been done. A verb off the data path takes a NIC that long. */
void sv_strict_catch_up(struct sv_strict *strict);

/*
 * Whether a quirk strikes on the `number`th occasion of the `ordinal`th QP: most of the first few,
 * and then ever more rarely. Returns a delay of up to two milliseconds, or 0.
 */
uint64_t sv_strict_delay(const struct sv_device *device, enum sv_quirk_id id, uint32_t ordinal,
			 uint32_t number);
/* Tells `softverbs test` where a quirk first struck. `origin` may have no stack. */
SV_PRINTF(4)
void sv_strict_note(struct sv_device *device, enum sv_quirk_id id, struct sv_origin origin,
		    const char *format, ...);
/* The same for the request at an index of the send queue. */
void sv_strict_note_send(struct sv_qp *qp, enum sv_quirk_id id, uint32_t index);

#endif
