/* Memory regions and windows, and the one check that stands between a key and memory. */
#ifndef SV_DEVICE_KEY_H
#define SV_DEVICE_KEY_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

#include "base/guard.h"
#include "device/device.h"
#include "device/newer.h"
#include "device/pd.h"
#include "packet/instance.h"

/* The right to be used as an lkey, which regions have and windows lack. */
#define SV_ACCESS_LOCAL (1U << 31)
#define SV_ACCESS_REMOTE \
	(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define SV_KEY_TAG_BITS 8

enum sv_key_kind {
	SV_KEY_REGION,
	SV_KEY_NULL_REGION,
	SV_KEY_WINDOW_1,
	SV_KEY_WINDOW_2
};

/* A window that is not bound has no rights and no length. */
struct sv_key {
	uint32_t value; /* The rkey. */
	uint32_t lkey;	/* It may differ in its tag. */
	uint32_t access;
	bool relaxed; /* IBV_ACCESS_RELAXED_ORDERING */
	const struct sv_pd *domain;
	uint64_t iova;
	uint64_t length;
	uintptr_t host;	    /* Where `iova` is in this process. */
	uint32_t qp_number; /* The only QP that a type 2 window serves, else 0. */
	enum sv_key_kind kind;
};

struct sv_dm {
	struct sv_object object;
	uint8_t *memory;
	size_t length;
};

/* The program holds separate ibv_mr views of it. */
struct sv_mr {
	struct sv_key key;
	struct sv_object object; /* Its users are the windows bound to it. */
	struct sv_pd *pd;
	struct sv_dm *dm;
	uint64_t pinned_bytes;
};

struct sv_mw {
	struct ibv_mw ibv;
	struct sv_key key;
	struct sv_object object;
	struct sv_pd *pd;
	struct sv_mr *mr; /* NULL unless bound. */
	uint32_t binder;  /* The QP that bound it. No other may invalidate it locally. */
};

/* A bind as it waits in a send queue: by handle, since either object may go away meanwhile. */
struct sv_bind {
	uint64_t address;
	uint64_t length;
	uint32_t mw_handle;
	uint32_t mr_handle; /* 0 for none. */
	uint32_t rkey;
	uint32_t access;
};

/* Who asks for memory, and for what. */
struct sv_accessor {
	const struct sv_device *device;
	const struct sv_pd *domain;
	uint32_t qp_number;
	uint32_t rights;  /* With SV_ACCESS_LOCAL for an lkey. */
	const char *what; /* Such as "WRITE", to begin an explanation. */
};

/* Picks an unpredictable value and makes the key findable. Returns 0 or ENOMEM. */
int sv_key_publish(struct sv_device *device, struct sv_key *key);
void sv_key_withdraw(struct sv_device *device, const struct sv_key *key);

void sv_key_explain(struct sv_accessor who, uint32_t value, uint64_t address, uint64_t length,
		    struct sv_reason *reason);

static SV_INLINE struct sv_key *sv_key_find(const struct sv_device *device, uint32_t value)
{
	struct sv_key *key = sv_table_bucket(&device->keys, value >> SV_KEY_TAG_BITS);

	return key && key->value == value ? key : NULL;
}

static SV_INLINE struct sv_key *sv_key_find_local(const struct sv_device *device, uint32_t lkey)
{
	struct sv_key *key = sv_table_bucket(&device->keys, lkey >> SV_KEY_TAG_BITS);

	return key && key->lkey == lkey ? key : NULL;
}

static SV_INLINE struct sv_key *sv_key_find_for(const struct sv_accessor *who, uint32_t value)
{
	return who->rights & SV_ACCESS_LOCAL ? sv_key_find_local(who->device, value)
					     : sv_key_find(who->device, value);
}

static inline bool sv_key_covers(const struct sv_key *key, uint64_t address, uint64_t length)
{
	uint64_t offset;
	uint64_t room;

	return !__builtin_sub_overflow(address, key->iova, &offset) &&
	       !__builtin_sub_overflow(key->length, offset, &room) && length <= room;
}

/* Where an address that the key covers is in this process; SV_IOV_VOID for the null region. */
static SV_INLINE void *sv_key_memory(const struct sv_key *key, uint64_t address)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): verbs give addresses as integers. */
	void *memory = (void *)(key->host + (address - key->iova));

	return key->kind == SV_KEY_NULL_REGION ? SV_IOV_VOID : memory;
}

/* Checks an access and finds its memory. */
static SV_INLINE bool sv_key_translate(const struct sv_accessor *who, uint32_t value,
				       uint64_t address, uint64_t length, void **host,
				       struct sv_reason *reason)
{
	const struct sv_key *key = sv_key_find_for(who, value);

	if (sv_unlikely(!key || key->domain != who->domain ||
			(key->access & who->rights) != who->rights ||
			!sv_key_covers(key, address, length) ||
			(!(who->rights & SV_ACCESS_LOCAL) && key->qp_number &&
			 key->qp_number != who->qp_number))) {
		sv_key_explain(*who, value, address, length, reason);
		return false;
	}
	*host = sv_key_memory(key, address);
	return true;
}

/*
 * Checks `length` bytes from `offset` of a scatter/gather list that is known to be long enough.
 * Returns how many entries of `iov` they take, or -1.
 */
int sv_key_map_list(struct sv_accessor who, const struct ibv_sge *sge, uint32_t offset,
		    uint32_t length, struct iovec *iov, struct sv_reason *reason);

/* The same for bytes that the first entry is known to hold. */
static SV_INLINE int sv_key_map_first(const struct sv_accessor *who, const struct ibv_sge *sge,
				      uint32_t offset, uint32_t length, struct iovec *iov,
				      struct sv_reason *reason)
{
	iov->iov_len = length;
	return sv_key_translate(who, sge->lkey, sge->addr + offset, length, &iov->iov_base, reason)
		       ? 1
		       : -1;
}

static SV_INLINE bool sv_first_sge_holds(const struct ibv_sge *sge, uint32_t offset,
					 uint32_t length)
{
	/* An empty range wraps round, and is held by none. */
	return (uint64_t)(length - 1) + offset < sge->length;
}

/* Whichever of the two fits. A short instance has seen to it that the first entry does. */
static SV_INLINE int sv_key_map(enum sv_instance in, const struct sv_accessor *who,
				const struct ibv_sge *sge, uint32_t offset, uint32_t length,
				struct iovec *iov, struct sv_reason *reason)
{
	if (sv_is_short(in) || sv_likely(sv_first_sge_holds(sge, offset, length)))
		return sv_key_map_first(who, sge, offset, length, iov, reason);
	return sv_key_map_list(*who, sge, offset, length, iov, reason);
}

/* `who` is the QP that does it. A type 2 window then serves only `responder`, unless that is 0. */
bool sv_mw_bind(const struct sv_accessor *who, uint32_t responder, const struct sv_file *file,
		const struct sv_bind *bind, struct sv_reason *reason);
void sv_mw_unbind(struct sv_mw *mw);
/* The bound type 2 window that `who` may invalidate by this key, or NULL. */
struct sv_mw *sv_mw_to_invalidate(const struct sv_accessor *who, uint32_t rkey,
				  struct sv_reason *reason);

#endif
