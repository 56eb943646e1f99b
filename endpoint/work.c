#include "work.h"

#include "error.h"

#include <endian.h>
#include <errno.h>

#define ALL_FLAGS (SVE_UNSIGNALED | SVE_FENCE | SVE_SOLICITED)
#define ATOMIC_SIZE sizeof(uint64_t)

static const struct op_info {
	const char *name;
	enum ibv_wr_opcode opcode;
	bool payload; /* it carries the buffers' contents, so it can be inline */
	bool imm;
	bool remote;
	bool atomic;
} ops[] = {
	[SVE_OP_RECV] = { .name = "a receive" },
	[SVE_OP_SEND] = { "a SEND", IBV_WR_SEND, .payload = true },
	[SVE_OP_SEND_IMM] = { "a SEND", IBV_WR_SEND_WITH_IMM, .payload = true, .imm = true },
	[SVE_OP_WRITE] = { "a WRITE", IBV_WR_RDMA_WRITE, .payload = true, .remote = true },
	[SVE_OP_WRITE_IMM] = { "a WRITE", IBV_WR_RDMA_WRITE_WITH_IMM, .payload = true, .imm = true,
			       .remote = true },
	[SVE_OP_READ] = { "a READ", IBV_WR_RDMA_READ, .remote = true },
	[SVE_OP_FETCH_ADD] = { "an atomic", IBV_WR_ATOMIC_FETCH_AND_ADD, .remote = true,
			       .atomic = true },
	[SVE_OP_COMPARE_SWAP] = { "an atomic", IBV_WR_ATOMIC_CMP_AND_SWP, .remote = true,
				  .atomic = true },
};

static int check_atomic_buffers(const struct ibv_sge *buffers, uint32_t count)
{
	if (count != 1 || buffers[0].length != ATOMIC_SIZE)
		return sv_fail(EINVAL, "an atomic needs one buffer of 8 bytes");
	return 0;
}

int sv_request_check(const struct sve_request *request, const struct sve_group_config *config)
{
	if (request->op == SVE_OP_NONE || (size_t)request->op >= sizeof(ops) / sizeof(ops[0]))
		return sv_fail(EINVAL, "%d is not an operation", (int)request->op);

	const struct op_info *op = &ops[request->op];
	const unsigned int allowed = request->op == SVE_OP_RECV ? 0 : ALL_FLAGS;

	if (request->flags & ~allowed)
		return sv_fail(EINVAL, "%s cannot have the flags %#x", op->name,
			       request->flags & ~allowed);
	if (request->num_sge > config->max_sge)
		return sv_fail(EINVAL, "the request has %u buffers, but the group's max_sge is %u",
			       request->num_sge, config->max_sge);
	if (request->num_sge && !request->sg_list)
		return sv_fail(EINVAL, "num_sge is %u, but sg_list is NULL", request->num_sge);
	if (op->atomic &&
	    check_atomic_buffers(sv_request_buffers(request), sv_request_buffer_count(request)))
		return -1;
	return sv_check_reserved(request->reserved, sizeof(request->reserved), "sve_request");
}

/* Sets what depends on the buffers' lengths. */
static void measure(struct sv_work *work, const struct sve_group_config *config)
{
	uint64_t length = 0;

	for (uint32_t i = 0; i < work->buffer_count; i++)
		length += work->buffers[i].length;

	/* Some devices read an empty buffer as 2 GiB, so an empty message gets none. */
	const int num_sge = length ? (int)work->buffer_count : 0;

	if (work->op == SVE_OP_RECV) {
		work->recv.num_sge = num_sge;
		return;
	}
	work->send.num_sge = num_sge;
	if (ops[work->op].payload && length && length <= config->max_inline)
		work->send.send_flags |= IBV_SEND_INLINE;
	else
		work->send.send_flags &= ~(unsigned int)IBV_SEND_INLINE;
}

static void build_send(struct sv_work *work, const struct sve_request *request)
{
	const struct op_info *op = &ops[request->op];

	work->send = (struct ibv_send_wr){ .sg_list = work->buffers, .opcode = op->opcode };
	if (request->flags & SVE_FENCE)
		work->send.send_flags |= IBV_SEND_FENCE;
	if (request->flags & SVE_SOLICITED)
		work->send.send_flags |= IBV_SEND_SOLICITED;
	if (op->imm)
		sv_work_set_imm(work, request->imm);
	if (op->remote)
		sv_work_set_remote(work, request->remote_addr, request->rkey);
	if (op->atomic)
		sv_work_set_operands(work, request->operand, request->compare);
}

void sv_work_build(struct sv_work *work, const struct sve_request *request, struct ibv_sge *buffers,
		   const struct sve_group_config *config)
{
	work->op = request->op;
	work->quiet = request->flags & SVE_UNSIGNALED;
	work->context = request->context;
	work->buffers = buffers;
	work->buffer_count = sv_request_buffer_count(request);
	if (request->op == SVE_OP_RECV)
		work->recv = (struct ibv_recv_wr){ .sg_list = buffers };
	else
		build_send(work, request);
	measure(work, config);
}

int sv_work_set_buffer(struct sv_work *work, size_t index, struct ibv_sge buffer,
		       const struct sve_group_config *config)
{
	if (ops[work->op].atomic && check_atomic_buffers(&buffer, 1))
		return -1;
	work->buffers[index] = buffer;
	measure(work, config);
	return 0;
}

int sv_work_set_remote(struct sv_work *work, uint64_t remote_addr, uint32_t rkey)
{
	const struct op_info *op = &ops[work->op];

	if (!op->remote)
		return sv_fail(EINVAL, "%s has no remote address", op->name);
	if (op->atomic) {
		work->send.wr.atomic.remote_addr = remote_addr;
		work->send.wr.atomic.rkey = rkey;
	} else {
		work->send.wr.rdma.remote_addr = remote_addr;
		work->send.wr.rdma.rkey = rkey;
	}
	return 0;
}

int sv_work_set_imm(struct sv_work *work, uint32_t imm)
{
	if (!ops[work->op].imm)
		return sv_fail(EINVAL, "the request is %s without immediate data",
			       ops[work->op].name);
	work->send.imm_data = htobe32(imm);
	return 0;
}

int sv_work_set_operands(struct sv_work *work, uint64_t operand, uint64_t compare)
{
	const bool swap = work->op == SVE_OP_COMPARE_SWAP;

	if (!ops[work->op].atomic)
		return sv_fail(EINVAL, "%s has no operands", ops[work->op].name);
	work->send.wr.atomic.compare_add = swap ? compare : operand;
	work->send.wr.atomic.swap = swap ? operand : 0;
	return 0;
}
