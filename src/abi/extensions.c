/* What softverbs exports beyond libibverbs. Callers find these with dlsym(), so they run on NICs
 * too. */
#include "abi/call.h"
#include "check/check.h"
#include "device/srq.h"

/*
 * For a library that posts with wr_ids of its own: has findings about the QP, or with NULL the SRQ,
 * give its caller's contexts instead. `context_of` runs under the device's lock, on any thread.
 */
SV_EXPORT void softverbs_name_requests(struct ibv_qp *qp, struct ibv_srq *srq,
				       sv_request_context_fn *context_of, void *library_queue);

void softverbs_name_requests(struct ibv_qp *qp, struct ibv_srq *srq,
			     sv_request_context_fn *context_of, void *library_queue)
{
	if (qp)
		SV_CALL_FOR(qp, __func__,
			    sv_check_name_requests(&sv_container_of(qp, struct sv_qp, ibv)->object,
						   context_of, library_queue));
	else
		SV_CALL_FOR(
			srq, __func__,
			sv_check_name_requests(&sv_container_of(srq, struct sv_srq, ibv)->object,
					       context_of, library_queue));
}
