/* The buffers that the device fills, from the post until the program has polled their completion.
 */
#ifndef SV_CHECK_LANDINGS_H
#define SV_CHECK_LANDINGS_H

#include "check/check.h"

/* After the receives from index `first` on were posted to the QP's or the SRQ's queue. */
void sv_check_posted_receives(struct sv_object *owner, const struct sv_recv_queue *queue,
			      uint32_t first);
/* After the request at this index of the send queue, a READ or an atomic, was posted. */
void sv_check_posted_read(struct sv_qp *qp, uint32_t index);
/* Before the first packet of a message takes a receive. */
void sv_check_receiving(struct sv_qp *qp);

/* Before the device writes there. `landing` is NULL for what the strict device had kept back. */
void sv_check_before_landing(struct sv_device *device, const struct iovec *place,
			     const struct sv_landing *landing);
void sv_check_after_landing(const struct sv_landing *landing);
/* After the program has taken one of the QP's completions. */
void sv_check_polled_landings(struct sv_qp *qp);
/* Those of one QP, or with NULL all. */
void sv_check_forget_landings(struct sv_checker *checker, const struct sv_qp *qp);

/* Where a receive was posted: by its index, or the one that a QP is filling. No stack if unknown.
 */
struct sv_origin sv_check_origin_in_queue(const struct sv_object *owner, uint32_t index);
struct sv_origin sv_check_origin_of_receive(const struct sv_qp *qp);

#endif
