/*
 * Entry points of rdma-core 65 that older headers lack. They have C names of their own, bound to
 * the public symbols, so that they also compile against headers that do declare them.
 */
#ifndef SV_ABI_NEWER_H
#define SV_ABI_NEWER_H

#include <assert.h>
#include <infiniband/verbs.h>

#define SV_SYMBOL(name) __asm__(#name)

enum {
	SV_REG_MR_IOVA = 1 << 0,
	SV_REG_MR_ADDR = 1 << 1,
	SV_REG_MR_BUF = 1 << 5,
};

/* struct ibv_mr_init_attr */
struct sv_mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah;
	struct sv_buf *buf;
};

static_assert(sizeof(void *) != 8 || sizeof(struct sv_mr_init_attr) == 72, "the layout is ABI");

struct ibv_mr *sv_abi_reg_mr_ex(struct ibv_pd *pd, struct sv_mr_init_attr *attr)
	SV_SYMBOL(ibv_reg_mr_ex);
void *sv_abi_alloc_buf(struct ibv_pd *pd, size_t size, struct sv_buf **buf)
	SV_SYMBOL(ibv_alloc_buf);
void sv_abi_free_buf(struct sv_buf *buf) SV_SYMBOL(ibv_free_buf);
struct ibv_mr *sv_abi_reg_buf_mr(struct ibv_pd *pd, struct sv_buf *buf, void *address,
				 size_t length, int access) SV_SYMBOL(ibv_reg_buf_mr);
int sv_abi_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
	SV_SYMBOL(ibv_query_port_speed);

#endif
