/*
 * What --timeline records: requests, the messages between QPs, and marks.
 *
 * A QP has one track for its messages and marks, and more for its requests, since spans on one
 * track must not overlap. Every call does nothing while there is no timeline, and needs the lock.
 */
#ifndef SV_TAP_TIMELINE_H
#define SV_TAP_TIMELINE_H

#include "device/qp.h"
#include "tap/timeline_file.h"

struct sv_timeline {
	struct sv_timeline_file file;
	const struct sv_log *log;
	pid_t pid;
	uint32_t last_track;
	bool is_thinned; /* It has said that routine events are left out. */
};

enum sv_mark {
	SV_MARK_FAULT,
	SV_MARK_RETRY,
	SV_MARK_STATE,
};

/* Joins the timeline that the device's settings name, or says why it cannot. */
void sv_timeline_start(struct sv_timeline *timeline, const struct sv_device *device);

/* Come before the requests are queued. */
void sv_timeline_post_sends(struct sv_timeline *timeline, struct sv_qp *qp,
			    const struct ibv_send_wr *list);
void sv_timeline_post_receives(struct sv_timeline *timeline, struct sv_qp *qp,
			       const struct ibv_recv_wr *list);
/* Ends the span of a request, and those of the unsignaled ones before it. */
void sv_timeline_complete(struct sv_timeline *timeline, struct sv_qp *qp, const struct ibv_wc *wc);
/* Ends the spans of all that the QP has not completed. */
void sv_timeline_end_requests(struct sv_timeline *timeline, struct sv_qp *qp);
void sv_timeline_forget_qp(struct sv_timeline *timeline, struct sv_qp *qp);

/* Draws one end of a message's arrow, if the packet is its last. */
void sv_timeline_packet(struct sv_timeline *timeline, const struct sv_shard *shard,
			const struct sv_packet *packet, uint32_t src_qp, bool has_arrived);
/* On a QP's track, or with NULL across the process. */
SV_PRINTF(4)
void sv_timeline_mark(struct sv_timeline *timeline, struct sv_qp *qp, enum sv_mark mark,
		      const char *format, ...);
void sv_timeline_mark_news(struct sv_timeline *timeline, struct sv_qp *qp, enum sv_qp_news news);

#endif
