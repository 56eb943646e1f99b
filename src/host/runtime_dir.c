#include "host/runtime_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/compiler.h"

/* Every user is uid 0 in a user namespace, so the first name may well be somebody else's. */
#define NAMES_PER_PARENT 16

static bool is_private(const char *path)
{
	struct stat status;

	return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
	       !(status.st_mode & (S_IRWXG | S_IRWXO)) &&
	       faccessat(AT_FDCWD, path, R_OK | W_OK | X_OK, AT_EACCESS) == 0;
}

/* After `sudo -E`, XDG_RUNTIME_DIR is another user's, who could replace what we put there. */
static bool is_trusted(const char *parent)
{
	struct stat status;

	return stat(parent, &status) == 0 &&
	       (status.st_uid == 0 || status.st_uid == geteuid() || (status.st_mode & S_ISVTX));
}

static bool claim_in(const char *parent, char path[SV_RUNTIME_DIR_SIZE])
{
	if (!parent || parent[0] != '/' || strpbrk(parent, SV_LOADER_CHARACTERS) ||
	    !is_trusted(parent))
		return false;
	for (int attempt = 0; attempt < NAMES_PER_PARENT; attempt++) {
		int length = snprintf(path, SV_RUNTIME_DIR_SIZE, "%s/softverbs-%u%s%.0d", parent,
				      geteuid(), attempt ? "." : "", attempt);

		if (length >= SV_RUNTIME_DIR_SIZE || (mkdir(path, S_IRWXU) < 0 && errno != EEXIST))
			return false;
		if (is_private(path))
			return true;
	}
	return false;
}

bool sv_runtime_dir(char path[SV_RUNTIME_DIR_SIZE])
{
	const char *parents[] = { getenv("XDG_RUNTIME_DIR"), getenv("TMPDIR"), "/tmp", "/var/tmp",
				  "/dev/shm" };

	for (size_t i = 0; i < SV_COUNT_OF(parents); i++)
		if (claim_in(parents[i], path))
			return true;
	return false;
}
