#include "cli/owner.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "cli/environment.h"
#include "config/users.h"
#include "host/runtime_dir.h"

#define SECRET_NAME "/secret-1"

/* The secret is the target of a link in the user's private directory, and so is made atomically. */
static void find_secret(char *secret, size_t size)
{
	char path[SV_RUNTIME_DIR_SIZE + sizeof(SECRET_NAME)];
	char fresh[64];
	uint64_t words[2];

	if (!sv_runtime_dir(path) || getentropy(words, sizeof(words)))
		return;
	memcpy(path + strlen(path), SECRET_NAME, sizeof(SECRET_NAME));
	(void)snprintf(fresh, sizeof(fresh), ":%#" PRIx64 ":%#" PRIx64, words[0], words[1]);
	(void)!symlink(fresh, path);
	(void)!readlink(path, secret, size - 1);
}

bool sv_owner_declare(void)
{
	char text[80] = "";
	size_t used = (size_t)snprintf(text, sizeof(text), "%u", geteuid());

	find_secret(text + used, sizeof(text) - used);
	return sv_environment_set(SV_OWNER_VARIABLE, text);
}
