/* The entry points for domains, regions, windows and device memory. */
#include <stdlib.h>
#include <sys/mman.h>

#include "abi/call.h"
#include "abi/newer.h"
#include "verbs/dm.h"
#include "verbs/mr.h"
#include "verbs/mw.h"
#include "verbs/pd.h"
#include "verbs/xrcd.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

struct sv_buf {
	uint8_t *memory;
	size_t size;
	const struct ibv_pd *pd;
};

SV_EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = NULL;

	SV_CALL(context, __func__, sv_alloc_pd(context, &pd));
	return pd;
}

SV_EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return SV_CALL_FOR(pd, __func__, sv_dealloc_pd(pd));
}

SV_EXPORT struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t pd_handle)
{
	struct ibv_pd *pd = NULL;

	SV_CALL(context, __func__, sv_import_pd(context, pd_handle, &pd));
	return pd;
}

SV_EXPORT void ibv_unimport_pd(struct ibv_pd *pd)
{
	free(pd);
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	struct ibv_pd *pd = NULL;

	SV_CALL(context, "ibv_alloc_parent_domain", sv_alloc_parent_domain(context, attr, &pd));
	return pd;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	struct ibv_td *td = NULL;

	SV_CALL(context, "ibv_alloc_td", sv_alloc_td(context, attr, &td));
	return td;
}

static int dealloc_td(struct ibv_td *td)
{
	return SV_CALL_FOR(td, "ibv_dealloc_td", sv_dealloc_td(td));
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	struct ibv_xrcd *xrcd = NULL;

	SV_CALL(context, "ibv_open_xrcd", sv_open_xrcd(context, attr, &xrcd));
	return xrcd;
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	return SV_CALL_FOR(xrcd, "ibv_close_xrcd", sv_close_xrcd(xrcd));
}

/* The header's macro picks among the three symbols, so to a program they are all one verb. */
SV_EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
					  uint64_t iova, unsigned int access)
{
	const struct sv_region region = { addr, length, iova, access };
	struct ibv_mr *mr = NULL;

	SV_CALL_FOR(pd, "ibv_reg_mr", sv_reg_mr(pd, region, &mr));
	return mr;
}

SV_EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length,
					 uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, (unsigned int)access);
}

SV_EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned int)access);
}

static int reg_extended(struct ibv_pd *pd, const struct sv_mr_init_attr *attr, struct ibv_mr **mr)
{
	const uint64_t known = SV_REG_MR_IOVA | SV_REG_MR_ADDR | SV_REG_MR_BUF;
	struct sv_log *log = sv_log_of(pd->context);

	if (attr && (attr->comp_mask & ~known))
		return sv_refuse(log, SV_CAUSE_UNSUPPORTED,
				 "the device has no dma-buf or DMA handles");
	if (!attr || !(attr->comp_mask & SV_REG_MR_ADDR))
		return sv_refuse_loudly(log, SV_CAUSE_BAD_ARGUMENT,
					"comp_mask needs IBV_REG_MR_MASK_ADDR");

	uintptr_t address = (uintptr_t)attr->addr;
	const struct sv_region region = {
		attr->addr,
		attr->length,
		attr->comp_mask & SV_REG_MR_IOVA ? attr->iova : address,
		(unsigned int)attr->access,
	};

	if ((attr->comp_mask & SV_REG_MR_BUF) &&
	    (!attr->buf || attr->length > attr->buf->size ||
	     address - (uintptr_t)attr->buf->memory > attr->buf->size - attr->length))
		return sv_refuse_loudly(log, SV_CAUSE_BAD_ARGUMENT,
					"the range is not inside the buffer");
	if ((attr->comp_mask & SV_REG_MR_BUF) && attr->buf->pd != pd)
		return sv_refuse_loudly(log, SV_CAUSE_BAD_OBJECT,
					"the buffer was allocated for another PD");
	return sv_reg_mr(pd, region, mr);
}

SV_EXPORT struct ibv_mr *sv_abi_reg_mr_ex(struct ibv_pd *pd, struct sv_mr_init_attr *attr)
{
	struct ibv_mr *mr = NULL;

	SV_CALL_FOR(pd, "ibv_reg_mr_ex", reg_extended(pd, attr, &mr));
	return mr;
}

SV_EXPORT struct ibv_mr *sv_abi_reg_buf_mr(struct ibv_pd *pd, struct sv_buf *buf, void *address,
					   size_t length, int access)
{
	const struct sv_mr_init_attr attr = {
		.length = length,
		.access = access,
		.comp_mask = SV_REG_MR_ADDR | SV_REG_MR_BUF,
		.addr = address,
		.buf = buf,
	};
	struct ibv_mr *mr = NULL;

	SV_CALL_FOR(pd, "ibv_reg_buf_mr", reg_extended(pd, &attr, &mr));
	return mr;
}

static int map_buffer(struct ibv_pd *pd, size_t size, struct sv_buf **made)
{
	if (!size || !made)
		return sv_refuse_loudly(sv_log_of(pd->context), SV_CAUSE_BAD_ARGUMENT,
					"size is 0 or buf is NULL");

	struct sv_buf *buf = malloc(sizeof(*buf));
	void *memory =
		buf ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
		    : MAP_FAILED;

	if (memory == MAP_FAILED) {
		free(buf);
		return sv_refuse_errno(sv_log_of(pd->context), ENOMEM, "allocate the buffer");
	}
	*buf = (struct sv_buf){ memory, size, pd };
	*made = buf;
	return 0;
}

SV_EXPORT void *sv_abi_alloc_buf(struct ibv_pd *pd, size_t size, struct sv_buf **buf)
{
	return SV_CALL_FOR(pd, "ibv_alloc_buf", map_buffer(pd, size, buf)) ? NULL : (*buf)->memory;
}

SV_EXPORT void sv_abi_free_buf(struct sv_buf *buf)
{
	if (buf)
		munmap(buf->memory, buf->size);
	free(buf);
}

static int check_change(struct ibv_mr *mr, unsigned int flags, struct sv_region region)
{
	if (!flags || (flags & ~(unsigned int)IBV_REREG_MR_FLAGS_SUPPORTED) ||
	    ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) && (!region.address || !region.length)) ||
	    (region.access && !(flags & IBV_REREG_MR_CHANGE_ACCESS)))
		return sv_refuse_loudly(sv_log_of(mr->context), SV_CAUSE_BAD_ARGUMENT,
					"flags %#x must name exactly what is given to change",
					flags);
	/* Only the null MR has no rkey. */
	if (mr->rkey == UINT32_MAX)
		return sv_refuse_loudly(sv_log_of(mr->context), SV_CAUSE_BAD_OBJECT,
					"the null MR cannot be changed");
	return 0;
}

SV_EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr,
			   size_t length, int access)
{
	const struct sv_region region = { addr, length, (uintptr_t)addr, (unsigned int)access };
	int bad_input = mr ? 0 : EINVAL;

	if (!SV_CALL_FOR(mr, __func__,
			 (bad_input = check_change(mr, (unsigned int)flags, region))
				 ? bad_input
				 : sv_rereg_mr(mr, (unsigned int)flags, pd, region)))
		return 0;
	return bad_input ? IBV_REREG_MR_ERR_INPUT : IBV_REREG_MR_ERR_CMD;
}

SV_EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	return SV_CALL_FOR(mr, __func__, sv_dereg_mr(mr));
}

SV_EXPORT struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t mr_handle)
{
	struct ibv_mr *mr = NULL;

	SV_CALL_FOR(pd, __func__, sv_import_mr(pd, mr_handle, &mr));
	return mr;
}

SV_EXPORT void ibv_unimport_mr(struct ibv_mr *mr)
{
	free(mr);
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	struct ibv_mr *mr = NULL;

	SV_CALL_FOR(pd, "ibv_alloc_null_mr", sv_alloc_null_mr(pd, &mr));
	return mr;
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *list, uint32_t count)
{
	return SV_CALL_FOR(pd, "ibv_advise_mr", sv_advise_mr(pd, advice, flags, list, count));
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct ibv_mw *mw = NULL;

	SV_CALL_FOR(pd, "ibv_alloc_mw", sv_alloc_mw(pd, type, &mw));
	return mw;
}

static int dealloc_mw(struct ibv_mw *mw)
{
	return SV_CALL_FOR(mw, "ibv_dealloc_mw", sv_dealloc_mw(mw));
}

static int memcpy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	return SV_CALL_FOR(dm, "ibv_memcpy_to_dm", sv_copy_to_dm(dm, offset, from, length));
}

static int memcpy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	return SV_CALL_FOR(dm, "ibv_memcpy_from_dm", sv_copy_from_dm(to, dm, offset, length));
}

static struct ibv_dm *with_calls(struct ibv_dm *dm)
{
	if (dm) {
		dm->memcpy_to_dm = memcpy_to_dm;
		dm->memcpy_from_dm = memcpy_from_dm;
	}
	return dm;
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	struct ibv_dm *dm = NULL;

	SV_CALL(context, "ibv_alloc_dm", sv_alloc_dm(context, attr, &dm));
	return with_calls(dm);
}

static int free_dm(struct ibv_dm *dm)
{
	return SV_CALL_FOR(dm, "ibv_free_dm", sv_free_dm(dm));
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned int access)
{
	struct ibv_mr *mr = NULL;

	SV_CALL_FOR(pd, "ibv_reg_dm_mr", sv_reg_dm_mr(pd, dm, offset, length, access, &mr));
	return mr;
}

SV_EXPORT struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t dm_handle)
{
	struct ibv_dm *dm = NULL;

	SV_CALL(context, __func__, sv_import_dm(context, dm_handle, &dm));
	return with_calls(dm);
}

SV_EXPORT void ibv_unimport_dm(struct ibv_dm *dm)
{
	free(dm);
}

void sv_set_memory_calls(struct verbs_context *verbs)
{
	verbs->alloc_parent_domain = alloc_parent_domain;
	verbs->alloc_td = alloc_td;
	verbs->dealloc_td = dealloc_td;
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = close_xrcd;
	verbs->alloc_null_mr = alloc_null_mr;
	verbs->advise_mr = advise_mr;
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = free_dm;
	verbs->reg_dm_mr = reg_dm_mr;
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.dealloc_mw = dealloc_mw;
}
