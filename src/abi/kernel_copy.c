/* Conversions from the kernel's structures, which librdmacm applies to the replies that it gets. */
#include <infiniband/sa.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_sa.h>
#include <rdma/ib_user_verbs.h>
#include <string.h>

#include "base/compiler.h"

/* No installed header declares these. */
void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *to, const struct ib_uverbs_ah_attr *from);
void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to, const struct ib_uverbs_qp_attr *from);
void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *to, const struct ib_user_path_rec *from);
void ibv_copy_path_rec_to_kern(struct ib_user_path_rec *to, const struct ibv_sa_path_rec *from);

/* The fields that both sides name alike, though their types and order differ. */
/* clang-format off */
#define ADDRESS_FIELDS(X)                                                          \
	X(is_global) X(dlid) X(sl) X(src_path_bits) X(static_rate) X(port_num)     \
	X(grh.sgid_index) X(grh.flow_label) X(grh.traffic_class) X(grh.hop_limit)

/* qp_state is not among them: librdmacm has set it already. */
#define QP_FIELDS(X)                                                               \
	X(cur_qp_state) X(qp_access_flags) X(qkey) X(dest_qp_num) X(sq_psn) X(rq_psn) \
	X(path_mtu) X(port_num) X(pkey_index) X(timeout) X(retry_cnt) X(rnr_retry) \
	X(min_rnr_timer) X(max_rd_atomic) X(max_dest_rd_atomic) X(sq_draining)     \
	X(en_sqd_async_notify) X(path_mig_state) X(alt_port_num) X(alt_pkey_index) \
	X(alt_timeout)

#define PATH_FIELDS(X)                                                             \
	X(slid) X(dlid) X(pkey) X(sl) X(flow_label) X(traffic_class) X(hop_limit)  \
	X(mtu) X(mtu_selector) X(rate) X(rate_selector) X(packet_life_time)        \
	X(packet_life_time_selector) X(raw_traffic) X(reversible) X(numb_path)     \
	X(preference)
/* clang-format on */

#define COPY(field) to->field = from->field;
#define COPY_GID(field) memcpy(&to->field, &from->field, sizeof(union ibv_gid))

SV_EXPORT void ibv_copy_ah_attr_from_kern(struct ibv_ah_attr *to,
					  const struct ib_uverbs_ah_attr *from)
{
	COPY_GID(grh.dgid);
	ADDRESS_FIELDS(COPY)
}

SV_EXPORT void ibv_copy_qp_attr_from_kern(struct ibv_qp_attr *to,
					  const struct ib_uverbs_qp_attr *from)
{
	to->cap = (struct ibv_qp_cap){ from->max_send_wr, from->max_recv_wr, from->max_send_sge,
				       from->max_recv_sge, from->max_inline_data };
	ibv_copy_ah_attr_from_kern(&to->ah_attr, &from->ah_attr);
	ibv_copy_ah_attr_from_kern(&to->alt_ah_attr, &from->alt_ah_attr);
	QP_FIELDS(COPY)
}

SV_EXPORT void ibv_copy_path_rec_from_kern(struct ibv_sa_path_rec *to,
					   const struct ib_user_path_rec *from)
{
	COPY_GID(sgid);
	COPY_GID(dgid);
	PATH_FIELDS(COPY)
}

SV_EXPORT void ibv_copy_path_rec_to_kern(struct ib_user_path_rec *to,
					 const struct ibv_sa_path_rec *from)
{
	COPY_GID(sgid);
	COPY_GID(dgid);
	PATH_FIELDS(COPY)
}
