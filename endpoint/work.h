/* Checks a request and builds the verbs work request for it. */
#ifndef SVE_WORK_H
#define SVE_WORK_H

#include <softverbs/endpoint.h>

/* A request in the device's form. Posting fills in only the wr_id and IBV_SEND_SIGNALED. */
struct sv_work {
	/* First, so that the bad_wr of a refused post points at the whole. */
	union {
		struct ibv_send_wr send;
		struct ibv_recv_wr recv;
	};
	enum sve_op op;
	bool quiet;
	void *context;
	struct ibv_sge *buffers;
	uint32_t buffer_count;
};

/* The request's buffers, wherever it has them. */
static inline const struct ibv_sge *sv_request_buffers(const struct sve_request *request)
{
	return request->num_sge ? request->sg_list : &request->buffer;
}

static inline uint32_t sv_request_buffer_count(const struct sve_request *request)
{
	return request->num_sge ? request->num_sge : 1;
}

int sv_request_check(const struct sve_request *request, const struct sve_group_config *config);

/* Builds a checked request. The work keeps "buffers", which holds the request's. */
void sv_work_build(struct sv_work *work, const struct sve_request *request, struct ibv_sge *buffers,
		   const struct sve_group_config *config);

/* Each of these changes nothing if it fails. */
int sv_work_set_buffer(struct sv_work *work, size_t index, struct ibv_sge buffer,
		       const struct sve_group_config *config);
int sv_work_set_remote(struct sv_work *work, uint64_t remote_addr, uint32_t rkey);
int sv_work_set_imm(struct sv_work *work, uint32_t imm);
int sv_work_set_operands(struct sv_work *work, uint64_t operand, uint64_t compare);

#endif
