/* Whether a region's memory, and the requests that name it, last as long as they must. */
#ifndef SV_CHECK_REGIONS_H
#define SV_CHECK_REGIONS_H

#include "check/check.h"

/* Makes the object's `watch`, or gives NULL. */
void *sv_region_watch(struct sv_mr *mr);
void sv_region_forget(struct sv_mr *mr);

/* After a region has got its pages, or new ones. */
void sv_check_registration(struct sv_mr *mr);
/* In a forked child. */
void sv_regions_dismiss_witnesses(struct sv_checker *checker);
/* In the parent, after a fork. */
void sv_regions_renew_witnesses(struct sv_checker *checker);

/* A request that names these buffers is posted to a QP or an SRQ. */
void sv_check_naming(struct sv_object *queue, const struct ibv_sge *list, uint32_t count,
		     struct sv_origin origin);
/* The device is about to use a key for a peer's request. `key` may be NULL. */
void sv_check_remote_use(const struct sv_key *key, const char *what);

void sv_check_mapping(const struct sv_mr *mr);
/* Just before a region that may be deregistered is. */
void sv_check_deregistration(const struct sv_mr *mr);

#endif
