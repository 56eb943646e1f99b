/* Whom a process belongs to, and whose processes it talks to through shared memory. */
#ifndef SV_CONFIG_USERS_H
#define SV_CONFIG_USERS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "explain/log.h"

/* "UID:SECRET". `softverbs run` sets it, so that it outlasts a change of user. */
#define SV_OWNER_VARIABLE "SOFTVERBS_OWNER"
#define SV_MAX_GUESTS 16

struct sv_users {
	uid_t owner; /* Who ran `softverbs run`. */
	bool has_secret;
	uint64_t secret[2]; /* The same in all the owner's processes. */
	unsigned int guest_count;
	uid_t guests[SV_MAX_GUESTS]; /* From --share-with. */
};

/* Reads SV_OWNER_VARIABLE. Without it, the owner is the present user. */
void sv_users_init(struct sv_users *users);
/* Adds the users in a list of names or numbers. */
bool sv_users_add_guests(struct sv_users *users, const char *list, struct sv_reason *reason);

bool sv_users_admit(const struct sv_users *users, uid_t uid);
/* The user under whose names they all meet: the lowest. */
uid_t sv_users_namespace(const struct sv_users *users);

#endif
