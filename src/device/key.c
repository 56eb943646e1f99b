#include "device/key.h"

#include <errno.h>
#include <inttypes.h>

#include "explain/names.h"

enum {
	INDEX_LIMIT = (1 << (32 - SV_KEY_TAG_BITS)) - 1,
	TAG_MASK = (1 << SV_KEY_TAG_BITS) - 1
};

int sv_key_publish(struct sv_device *device, struct sv_key *key)
{
	uint32_t index;

	if (sv_table_reserve(&device->keys))
		return ENOMEM;
	/* Keys near 0 and -1 are left out: they are what uninitialised keys look like. */
	do {
		key->value = sv_random_next(&device->random);
		index = key->value >> SV_KEY_TAG_BITS;
	} while (index <= TAG_MASK || index == INDEX_LIMIT ||
		 !sv_table_insert(&device->keys, index, key));
	key->lkey = key->value;
	return 0;
}

void sv_key_withdraw(struct sv_device *device, const struct sv_key *key)
{
	sv_table_remove(&device->keys, key->value >> SV_KEY_TAG_BITS);
}

static bool is_window(const struct sv_key *key)
{
	return key->kind == SV_KEY_WINDOW_1 || key->kind == SV_KEY_WINDOW_2;
}

static void explain_bounds(const char *what, const char *role, const struct sv_key *key,
			   uint64_t address, uint64_t length, struct sv_reason *reason)
{
	bool before = address < key->iova;

	sv_reason_set(reason, SV_CAUSE_OUT_OF_BOUNDS,
		      "%s %s %" PRIu64 " bytes %s the %" PRIu64 "-byte %s of %s %#x", what,
		      before ? "starts" : "ends",
		      before ? key->iova - address : address - key->iova + length - key->length,
		      before ? "before" : "past", key->length, is_window(key) ? "window" : "region",
		      role, key->value);
}

static void explain_unknown(const struct sv_device *device, const char *what, const char *role,
			    uint32_t value, enum sv_cause cause, struct sv_reason *reason)
{
	const struct sv_key *key = sv_table_find(&device->keys, value >> SV_KEY_TAG_BITS);

	if (key && key->lkey != key->value && (value == key->lkey || value == key->value))
		sv_reason_set(reason, cause, "%s uses %s %#x, which is its region's %s", what, role,
			      value, value == key->lkey ? "lkey" : "rkey");
	else if (key && key->kind == SV_KEY_WINDOW_2 && key->length)
		sv_reason_set(reason, cause,
			      "%s uses %s %#x, but its type 2 window is bound as %#x; a bind "
			      "request does not update ibv_mw.rkey",
			      what, role, value, key->value);
	else
		sv_reason_set(reason, cause,
			      "%s uses %s %#x, which is wrong, deregistered or rebound", what, role,
			      value);
}

SV_COLD void sv_key_explain(struct sv_accessor who, uint32_t value, uint64_t address,
			    uint64_t length, struct sv_reason *reason)
{
	const struct sv_key *key = sv_key_find_for(&who, value);
	const char *role = who.rights & SV_ACCESS_LOCAL ? "lkey" : "rkey";
	struct sv_names names;

	if (!key)
		explain_unknown(who.device, who.what, role, value, SV_CAUSE_UNKNOWN_KEY, reason);
	else if (is_window(key) && (who.rights & SV_ACCESS_LOCAL))
		sv_reason_set(reason, SV_CAUSE_UNKNOWN_KEY,
			      "%s uses a window's key, %#x, as an lkey", who.what, value);
	else if (is_window(key) && !key->length)
		sv_reason_set(reason, SV_CAUSE_UNKNOWN_KEY,
			      "%s uses rkey %#x, whose window is unbound or invalidated", who.what,
			      value);
	else if (key->domain != who.domain)
		sv_reason_set(reason, SV_CAUSE_KEY_OF_OTHER_PD,
			      "%s uses %s %#x, which belongs to another PD than the queue's",
			      who.what, role, value);
	else if (key->qp_number && key->qp_number != who.qp_number)
		sv_reason_set(reason, SV_CAUSE_NO_RIGHTS,
			      "%s uses rkey %#x, a type 2 window that is bound to qp %#x", who.what,
			      value, key->qp_number);
	else if (who.rights & ~key->access)
		sv_reason_set(reason, SV_CAUSE_NO_RIGHTS, "%s needs %s, which %s %#x lacks",
			      who.what, sv_access_names(who.rights & ~key->access, &names), role,
			      value);
	else
		explain_bounds(who.what, role, key, address, length, reason);
}

void sv_mw_unbind(struct sv_mw *mw)
{
	if (mw->mr)
		mw->mr->object.users--;
	mw->mr = NULL;
	mw->key.access = 0;
	mw->key.length = 0;
	mw->key.qp_number = 0;
	mw->binder = 0;
}

static bool region_allows_bind(const struct sv_mr *mr, const struct sv_mw *mw,
			       const struct sv_bind *bind, struct sv_reason *reason)
{
	const uint32_t writes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

	if (!mr)
		return sv_because(reason, SV_CAUSE_BAD_BIND, "BIND_MW names no registered region");
	if (mr->key.domain != mw->key.domain)
		return sv_because(reason, SV_CAUSE_KEY_OF_OTHER_PD,
				  "BIND_MW names a region of another PD than the window's");
	if (!(mr->key.access & IBV_ACCESS_MW_BIND))
		return sv_because(reason, SV_CAUSE_NO_RIGHTS,
				  "BIND_MW needs IBV_ACCESS_MW_BIND, which lkey %#x lacks",
				  mr->key.value);
	if ((bind->access & writes) && !(mr->key.access & IBV_ACCESS_LOCAL_WRITE))
		return sv_because(
			reason, SV_CAUSE_NO_RIGHTS,
			"a writable window needs IBV_ACCESS_LOCAL_WRITE, which lkey %#x lacks",
			mr->key.value);
	if (sv_key_covers(&mr->key, bind->address, bind->length))
		return true;
	explain_bounds("BIND_MW", "lkey", &mr->key, bind->address, bind->length, reason);
	return false;
}

static bool window_allows_bind(const struct sv_mw *mw, const struct sv_accessor *who,
			       const struct sv_bind *bind, struct sv_reason *reason)
{
	if (!mw)
		return sv_because(reason, SV_CAUSE_BAD_BIND, "BIND_MW names no allocated window");
	if (mw->key.domain != who->domain)
		return sv_because(reason, SV_CAUSE_KEY_OF_OTHER_PD,
				  "BIND_MW names a window of another PD than the QP's");
	if (mw->key.kind == SV_KEY_WINDOW_1 && (bind->access & IBV_ACCESS_ZERO_BASED))
		return sv_because(reason, SV_CAUSE_BAD_BIND,
				  "a type 1 window cannot be zero-based");
	if (mw->key.kind == SV_KEY_WINDOW_2 && mw->mr)
		return sv_because(reason, SV_CAUSE_BAD_BIND,
				  "the type 2 window of rkey %#x must be invalidated before it is "
				  "bound again",
				  mw->key.value);
	if (mw->key.kind == SV_KEY_WINDOW_2 && !bind->length)
		return sv_because(reason, SV_CAUSE_BAD_BIND,
				  "a type 2 window cannot have length 0");
	return true;
}

SV_NOINLINE int sv_key_map_list(struct sv_accessor who, const struct ibv_sge *sge, uint32_t offset,
				uint32_t length, struct iovec *iov, struct sv_reason *reason)
{
	int count = 0;

	for (; length; sge++) {
		if (offset >= sge->length) {
			offset -= sge->length;
			continue;
		}

		uint32_t part = SV_MIN(length, sge->length - offset);

		if (!sv_key_translate(&who, sge->lkey, sge->addr + offset, part,
				      &iov[count].iov_base, reason))
			return -1;
		iov[count++].iov_len = part;
		length -= part;
		offset = 0;
	}
	return count;
}

bool sv_mw_bind(const struct sv_accessor *who, uint32_t responder, const struct sv_file *file,
		const struct sv_bind *bind, struct sv_reason *reason)
{
	struct sv_object *window = sv_object_find(file, SV_OBJECT_MW, bind->mw_handle);
	struct sv_object *region = sv_object_find(file, SV_OBJECT_MR, bind->mr_handle);
	struct sv_mw *mw = window ? sv_container_of(window, struct sv_mw, object) : NULL;
	struct sv_mr *mr = region ? sv_container_of(region, struct sv_mr, object) : NULL;

	if (!window_allows_bind(mw, who, bind, reason) ||
	    (bind->length && !region_allows_bind(mr, mw, bind, reason)))
		return false;
	sv_mw_unbind(mw);
	mw->key.value = (mw->key.value & ~(uint32_t)TAG_MASK) | (bind->rkey & TAG_MASK);
	mw->key.lkey = mw->key.value;
	if (!bind->length)
		return true;
	mw->key.relaxed = mr->key.relaxed;
	mw->mr = mr;
	mr->object.users++;
	mw->key.access = bind->access & SV_ACCESS_REMOTE;
	mw->key.iova = bind->access & IBV_ACCESS_ZERO_BASED ? 0 : bind->address;
	mw->key.length = bind->length;
	mw->key.host = mr->key.host + (bind->address - mr->key.iova);
	mw->key.qp_number = mw->key.kind == SV_KEY_WINDOW_2 ? responder : 0;
	mw->binder = who->qp_number;
	return true;
}

/* The only QP through which `who` may invalidate a type 2 window, or 0 for any. */
static uint32_t invalidating_qp(const struct sv_accessor *who, const struct sv_key *key)
{
	return who->rights & SV_ACCESS_LOCAL ? sv_container_of(key, struct sv_mw, key)->binder
					     : key->qp_number;
}

struct sv_mw *sv_mw_to_invalidate(const struct sv_accessor *who, uint32_t rkey,
				  struct sv_reason *reason)
{
	struct sv_key *key = sv_key_find(who->device, rkey);

	if (!key)
		explain_unknown(who->device, who->what, "rkey", rkey, SV_CAUSE_BAD_INVALIDATE,
				reason);
	else if (key->kind != SV_KEY_WINDOW_2)
		sv_reason_set(reason, SV_CAUSE_BAD_INVALIDATE,
			      "%s names rkey %#x, which is not a type 2 window's", who->what, rkey);
	else if (key->domain != who->domain)
		sv_reason_set(reason, SV_CAUSE_KEY_OF_OTHER_PD,
			      "%s names rkey %#x, which belongs to another PD", who->what, rkey);
	else if (invalidating_qp(who, key) && invalidating_qp(who, key) != who->qp_number)
		sv_reason_set(reason, SV_CAUSE_BAD_INVALIDATE,
			      "%s names rkey %#x, which is bound to qp %#x", who->what, rkey,
			      invalidating_qp(who, key));
	else
		return sv_container_of(key, struct sv_mw, key);
	return NULL;
}
