#include "verbs/mr.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "check/regions.h"
#include "config/leniency.h"
#include "explain/names.h"
#include "strict/calls.h"
#include "verbs/range.h"

enum {
	KNOWN_ACCESS = IBV_ACCESS_LOCAL_WRITE | SV_ACCESS_REMOTE | IBV_ACCESS_MW_BIND |
		       IBV_ACCESS_ZERO_BASED | IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB |
		       SV_ACCESS_FLUSH_GLOBAL | SV_ACCESS_FLUSH_PERSISTENT |
		       IBV_ACCESS_OPTIONAL_RANGE,
	REMOTE_WRITES = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

static int check_access(struct sv_device *device, unsigned int access)
{
	struct sv_names names;

	if (access & ~(unsigned int)KNOWN_ACCESS)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ACCESS_FLAGS,
					"access has unknown bits, %#x",
					access & ~(unsigned int)KNOWN_ACCESS);
	if ((access & REMOTE_WRITES) && !(access & IBV_ACCESS_LOCAL_WRITE))
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ACCESS_FLAGS,
					"%s needs IBV_ACCESS_LOCAL_WRITE too",
					sv_access_names(access & REMOTE_WRITES, &names));
	if (access & SV_ACCESS_FLUSH_PERSISTENT)
		return sv_refuse(&device->log, SV_CAUSE_BAD_ACCESS_FLAGS,
				 "IBV_ACCESS_FLUSH_PERSISTENT needs persistent memory");
	if ((access & IBV_ACCESS_ON_DEMAND) &&
	    !(device->config.device.odp_caps.general_caps & IBV_ODP_SUPPORT))
		return sv_refuse(&device->log, SV_CAUSE_UNSUPPORTED,
				 "the device has no on-demand paging");
	return 0;
}

static bool is_implicit(struct sv_region region)
{
	return (region.access & IBV_ACCESS_ON_DEMAND) && !region.address &&
	       region.length == SIZE_MAX;
}

static int check_extent(struct sv_device *device, struct sv_region region)
{
	uintptr_t address = (uintptr_t)region.address;
	uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);

	if (is_implicit(region) &&
	    !(device->config.device.odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT))
		return sv_refuse(&device->log, SV_CAUSE_UNSUPPORTED,
				 "the device has no implicit on-demand paging");
	/* The kernel counts the pages to pin, and an empty range inside a page has one. */
	if (!region.length && address % page == 0)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"0 bytes at %p cover no page", region.address);
	if (address + region.length < address || region.iova + region.length < region.iova)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"%zu bytes at %p wrap around", region.length,
					region.address);
	if (!(region.access & IBV_ACCESS_ZERO_BASED) && region.iova % page != address % page)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"iova %#" PRIx64
					" and address %p must have the same offset in a page",
					region.iova, region.address);
	if (is_implicit(region))
		return 0;
	return sv_require_within(device, "length", region.length, "max_mr_size",
				 device->config.device.orig_attr.max_mr_size);
}

/* Releases the lock meanwhile. */
static int check_region(struct sv_device *device, struct sv_region region)
{
	struct sv_reason reason;
	int error;

	if ((error = check_access(device, region.access)) || (error = check_extent(device, region)))
		return error;

	const char *verb = sv_pause_verb(device);
	enum sv_range_flaw flaw =
		region.access & IBV_ACCESS_ON_DEMAND
			? SV_RANGE_SOUND
			: sv_range_check((uintptr_t)region.address, SV_MAX(region.length, 1),
					 region.access & IBV_ACCESS_LOCAL_WRITE, &reason);

	sv_guard_install();
	sv_resume_verb(device, verb);
	if (flaw == SV_RANGE_SOUND)
		return 0;
	/* Registration caches ask for every right, and for fewer if that fails. */
	return sv_refusal(sv_refuse_at(&device->log,
				       flaw == SV_RANGE_READ_ONLY ? SV_LOG_INFO : SV_LOG_WARN,
				       reason.cause, "%s", reason.text));
}

static void set_region(struct sv_key *key, struct sv_region region)
{
	key->access = (region.access & ~(unsigned int)IBV_ACCESS_OPTIONAL_RANGE) | SV_ACCESS_LOCAL;
	key->iova = region.access & IBV_ACCESS_ZERO_BASED ? 0 : region.iova;
	key->relaxed = region.access & IBV_ACCESS_RELAXED_ORDERING;
	key->length = region.length;
	key->host = (uintptr_t)region.address;
}

static void set_pd(struct sv_mr *mr, struct sv_pd *pd)
{
	if (mr->pd)
		mr->pd->object.users--;
	mr->pd = pd;
	mr->key.domain = pd->domain;
	pd->object.users++;
}

/* NULL if memory is short. */
static struct ibv_mr *make_mr_view(struct ibv_pd *pd_view, const struct sv_mr *mr)
{
	struct ibv_mr *view = malloc(sizeof(*view));

	if (!view)
		return NULL;
	*view = (struct ibv_mr){
		.context = pd_view->context,
		.pd = pd_view,
		.length = mr->key.length,
		.handle = mr->object.handle,
		.lkey = mr->key.lkey,
		.rkey = mr->key.kind == SV_KEY_NULL_REGION ? UINT32_MAX : mr->key.value,
	};
	return view;
}

static int create(struct ibv_pd *pd_view, struct sv_region region, enum sv_key_kind kind,
		  struct sv_dm *dm, struct ibv_mr **view)
{
	struct sv_device *device = sv_device_of(pd_view->context);
	struct sv_pd *pd;
	struct sv_mr *mr;
	int error;

	if ((error = sv_find_pd(pd_view->context, pd_view, &pd)) ||
	    (error = sv_new_mr(pd_view->context, &mr)))
		return error;

	if (sv_key_publish(device, &mr->key)) {
		sv_object_remove(&mr->object);
		free(mr);
		return sv_refuse_errno(&device->log, ENOMEM, "allocate the region");
	}
	mr->key.kind = kind;
	if (kind == SV_KEY_REGION && !sv_is_lenient(&device->config, SV_LENIENCY_EQUAL_KEYS))
		mr->key.lkey ^= SV_GARBAGE;
	mr->dm = dm;
	if (dm)
		dm->object.users++;
	set_pd(mr, pd);
	set_region(&mr->key, region);
	*view = make_mr_view(pd_view, mr);
	if (!*view) {
		sv_mr_release(&mr->object);
		return sv_refuse_errno(&device->log, ENOMEM, "allocate the region");
	}
	(*view)->addr = dm ? NULL : region.address;
	return 0;
}

/* The bytes that a NIC would pin. */
static uint64_t pinned_size(struct sv_region region)
{
	uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);

	return region.access & IBV_ACCESS_ON_DEMAND
		       ? 0
		       : SV_ALIGN_UP((uintptr_t)region.address % page + region.length, page);
}

static void pin(struct sv_mr *mr, uint64_t size)
{
	struct sv_device *device = mr->object.file->device;

	sv_process_of(device)->pinned_bytes += size - mr->pinned_bytes;
	mr->pinned_bytes = size;
	if (device->checker && size)
		sv_check_registration(mr);
}

int sv_reg_mr(struct ibv_pd *pd_view, struct sv_region region, struct ibv_mr **view)
{
	struct sv_device *device = sv_device_of(pd_view->context);
	struct sv_mr *mr;
	int error;

	if ((error = check_region(device, region)) ||
	    (error = sv_strict_check_memlock(device, pinned_size(region))) ||
	    (error = create(pd_view, region, SV_KEY_REGION, NULL, view)) ||
	    (error = sv_find_mr(pd_view->context, *view, &mr)))
		return error;
	pin(mr, pinned_size(region));
	return 0;
}

int sv_alloc_null_mr(struct ibv_pd *pd_view, struct ibv_mr **view)
{
	/* On Mellanox NICs its lkey also serves as an rkey, and perftest counts on that. */
	const struct sv_region all = { .length = SIZE_MAX,
				       .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
						 IBV_ACCESS_REMOTE_READ };

	return create(pd_view, all, SV_KEY_NULL_REGION, NULL, view);
}

int sv_reg_dm_mr(struct ibv_pd *pd_view, struct ibv_dm *dm_view, uint64_t offset, size_t length,
		 unsigned int access, struct ibv_mr **view)
{
	struct sv_device *device = sv_device_of(pd_view->context);
	struct sv_dm *dm;
	int error;

	if ((error = sv_find_dm(pd_view->context, dm_view, &dm)) ||
	    (error = check_access(device, access)))
		return error;
	if (!(access & IBV_ACCESS_ZERO_BASED) || (access & IBV_ACCESS_ON_DEMAND))
		return sv_refuse_loudly(
			&device->log, SV_CAUSE_BAD_ACCESS_FLAGS,
			"device memory needs IBV_ACCESS_ZERO_BASED, and is never on demand");
	if (offset > dm->length || length > dm->length - offset)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"%zu bytes at offset %" PRIu64
					" do not fit %zu bytes of device memory",
					length, offset, dm->length);
	return create(pd_view, (struct sv_region){ dm->memory + offset, length, 0, access },
		      SV_KEY_REGION, dm, view);
}

int sv_import_mr(struct ibv_pd *pd_view, uint32_t handle, struct ibv_mr **view)
{
	struct ibv_context *context = pd_view->context;
	struct sv_pd *pd;
	struct sv_mr *mr;
	int error;

	if ((error = sv_find_pd(context, pd_view, &pd)) ||
	    (error = sv_find_mr(context, &(struct ibv_mr){ .handle = handle }, &mr)))
		return error;
	if (mr->key.domain != pd->domain)
		return sv_refuse_loudly(sv_log_of(context), SV_CAUSE_BAD_OBJECT,
					"MR %u belongs to another PD", handle);
	*view = make_mr_view(pd_view, mr);
	return *view ? 0 : sv_refuse_errno(sv_log_of(context), ENOMEM, "allocate the region");
}

static int find_changeable(struct ibv_mr *view, struct sv_mr **mr)
{
	int error = sv_find_mr(view->context, view, mr);

	if (error)
		return error;
	if ((*mr)->dm || (*mr)->key.kind != SV_KEY_REGION)
		return sv_refuse_loudly(sv_log_of(view->context), SV_CAUSE_BAD_OBJECT,
					"only a region of host memory can be changed");
	return sv_require_unused(&(*mr)->object);
}

int sv_rereg_mr(struct ibv_mr *view, unsigned int flags, struct ibv_pd *pd_view,
		struct sv_region region)
{
	struct sv_mr *mr;
	struct sv_pd *pd = NULL;
	int error = find_changeable(view, &mr);

	if (error)
		return error;
	if (!(flags & IBV_REREG_MR_CHANGE_ACCESS))
		region.access = (mr->key.access & ~SV_ACCESS_LOCAL) |
				(mr->key.relaxed ? IBV_ACCESS_RELAXED_ORDERING : 0);
	if (!(flags & IBV_REREG_MR_CHANGE_TRANSLATION)) {
		region.address = (void *)mr->key.host; /* NOLINT(performance-no-int-to-ptr) */
		region.length = mr->key.length;
		region.iova = mr->key.access & IBV_ACCESS_ZERO_BASED ? mr->key.host : mr->key.iova;
	}
	/* The check releases the lock, so look for the objects afterwards. */
	if ((error = check_region(sv_device_of(view->context), region)) ||
	    (error = find_changeable(view, &mr)) ||
	    (error = sv_strict_check_memlock(
		     sv_device_of(view->context),
		     pinned_size(region) - SV_MIN(pinned_size(region), mr->pinned_bytes))) ||
	    ((flags & IBV_REREG_MR_CHANGE_PD) && (error = sv_find_pd(view->context, pd_view, &pd))))
		return error;
	if (pd) {
		set_pd(mr, pd);
		view->pd = pd_view;
	}
	set_region(&mr->key, region);
	pin(mr, pinned_size(region));
	view->addr = region.address;
	view->length = region.length;
	return 0;
}

void sv_mr_release(struct sv_object *object)
{
	struct sv_mr *mr = sv_container_of(object, struct sv_mr, object);

	pin(mr, 0);
	sv_key_withdraw(object->file->device, &mr->key);
	mr->pd->object.users--;
	if (mr->dm)
		mr->dm->object.users--;
	sv_object_remove(object);
	free(mr);
}

int sv_dereg_mr(struct ibv_mr *view)
{
	struct sv_mr *mr;
	int error;

	if ((error = sv_find_mr(view->context, view, &mr)) ||
	    (error = sv_require_unused(&mr->object)))
		return error;
	if (sv_device_of(view->context)->checker)
		sv_check_deregistration(mr);
	sv_mr_release(&mr->object);
	free(view);
	return 0;
}

/* Releases the lock meanwhile. */
static int prefetch(struct sv_device *device, const struct sv_pd *pd,
		    enum ibv_advise_mr_advice advice, uint32_t flags, const struct ibv_sge *sge)
{
	bool writes = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	const struct sv_accessor who = {
		device,
		pd->domain,
		0,
		SV_ACCESS_LOCAL | (writes ? IBV_ACCESS_LOCAL_WRITE : 0),
		"the advice",
	};
	struct sv_reason reason;
	void *host;

	if (!sv_key_translate(&who, sge->lkey, sge->addr, sge->length, &host, &reason))
		return sv_refuse(&device->log, reason.cause, "%s", reason.text);
	if (!(sv_key_find_local(device, sge->lkey)->access & IBV_ACCESS_ON_DEMAND))
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"lkey %#x was registered without IBV_ACCESS_ON_DEMAND",
					sge->lkey);
	if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT || !sge->length)
		return 0;

	const char *verb = sv_pause_verb(device);
	bool present =
		sv_range_prefetch((uintptr_t)host, sge->length, writes, &reason) == SV_RANGE_SOUND;

	sv_resume_verb(device, verb);
	/* Without FLUSH the advice is only a hint, whose failure nobody hears of. */
	if (present || !(flags & IBV_ADVISE_MR_FLAG_FLUSH))
		return 0;
	return sv_refuse(&device->log, reason.cause, "%s", reason.text);
}

int sv_advise_mr(struct ibv_pd *pd_view, enum ibv_advise_mr_advice advice, uint32_t flags,
		 const struct ibv_sge *sge, uint32_t count)
{
	struct sv_device *device = sv_device_of(pd_view->context);
	struct sv_pd *pd;
	int error = 0;

	if ((unsigned int)advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return sv_refuse(&device->log, SV_CAUSE_UNSUPPORTED, "advice %u is unknown",
				 advice);
	if ((flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH) || !sge || !count)
		return sv_refuse_loudly(
			&device->log, SV_CAUSE_BAD_ARGUMENT,
			"the list is empty, or flags has more than IBV_ADVISE_MR_FLAG_FLUSH");
	for (uint32_t i = 0; i < count && !error; i++)
		if (!(error = sv_find_pd(pd_view->context, pd_view, &pd)))
			error = prefetch(device, pd, advice, flags, &sge[i]);
	return error;
}
