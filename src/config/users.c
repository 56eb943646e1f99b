#include "config/users.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/config.h"
#include "config/number.h"

void sv_users_init(struct sv_users *users)
{
	const char *text = getenv(SV_OWNER_VARIABLE);
	uint64_t fields[3];
	size_t count = 0;

	while (text && count < SV_COUNT_OF(fields) &&
	       (text = sv_read_number(text, &fields[count]))) {
		count++;
		text += *text == ':';
	}
	*users = (struct sv_users){ .owner = count ? (uid_t)fields[0] : geteuid() };
	users->has_secret = count == SV_COUNT_OF(fields);
	if (users->has_secret)
		memcpy(users->secret, &fields[1], sizeof(users->secret));
}

static bool find_user(const char *name, uid_t *uid)
{
	uint64_t number;
	const char *rest = sv_read_number(name, &number);
	struct passwd entry;
	struct passwd *found = NULL;
	char room[4096];

	if (rest && !*rest) {
		*uid = (uid_t)number;
		return number < (uid_t)-1;
	}
	getpwnam_r(name, &entry, room, sizeof(room), &found);
	if (found)
		*uid = found->pw_uid;
	return found;
}

bool sv_users_add_guests(struct sv_users *users, const char *list, struct sv_reason *reason)
{
	static const char separators[] = ";, ";

	for (size_t length; *(list += strspn(list, separators)); list += length) {
		char name[LOGIN_NAME_MAX];

		length = strcspn(list, separators);
		(void)snprintf(name, sizeof(name), "%.*s", (int)length, list);
		if (users->guest_count == SV_MAX_GUESTS)
			return sv_misconfigured(reason, "too many users; there can be up to %d",
						SV_MAX_GUESTS);
		if (!find_user(name, &users->guests[users->guest_count++]))
			return sv_misconfigured(
				reason, "there is no user '%.40s'; give a login name or a uid",
				name);
	}
	return true;
}

bool sv_users_admit(const struct sv_users *users, uid_t uid)
{
	for (unsigned int i = 0; i < users->guest_count; i++)
		if (users->guests[i] == uid)
			return true;
	return uid == users->owner || uid == geteuid();
}

uid_t sv_users_namespace(const struct sv_users *users)
{
	uid_t lowest = users->owner;

	for (unsigned int i = 0; i < users->guest_count; i++)
		lowest = SV_MIN(lowest, users->guests[i]);
	return lowest;
}
