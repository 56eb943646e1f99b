#include "cli/environment.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/hash.h"
#include "cli/command.h"
#include "cli/owner.h"
#include "host/runtime_dir.h"

#define LIBRARY_DIR "lib/softverbs"

/* The second is empty, and makes dlopen("libibverbs.so") find the first. */
static const char *const libraries[] = { "libibverbs.so.1", "libibverbs.so" };

bool sv_environment_set(const char *variable, const char *value)
{
	return setenv(variable, value, 1) == 0 || sv_fail(false, "cannot set %s: %m", variable);
}

bool sv_environment_append(const char *variable, const char *separator, const char *item)
{
	const char *list = getenv(variable);
	char *longer;

	if (!list || !*list)
		return sv_environment_set(variable, item);
	if (asprintf(&longer, "%s%s%s", list, separator, item) < 0)
		return sv_fail(false, "cannot set %s: %m", variable);

	bool done = sv_environment_set(variable, longer);

	free(longer);
	return done;
}

bool sv_own_path(char path[PATH_MAX])
{
	/* The name that we were started by serves where /proc is not mounted. */
	const char *started_as = (const char *)getauxval(AT_EXECFN);

	return realpath("/proc/self/exe", path) || (started_as && realpath(started_as, path)) ||
	       sv_fail(false, "cannot find where softverbs is installed: %m");
}

/* PREFIX/bin/softverbs has its library in PREFIX/lib/softverbs. */
static bool find_library_dir(char directory[PATH_MAX])
{
	char prefix[PATH_MAX];

	if (!sv_own_path(prefix))
		return false;
	for (int level = 0; level < 2; level++) {
		char *slash = strrchr(prefix, '/');

		if (slash)
			*slash = '\0';
	}
	if (snprintf(directory, PATH_MAX, "%s/" LIBRARY_DIR, prefix) >= PATH_MAX)
		return sv_fail(false, "the path of the library is too long");
	return true;
}

/* LD_PRELOAD has no quoting, so a directory with an awkward name is reached through a link. */
static bool make_preloadable(char directory[PATH_MAX])
{
	char runtime[SV_RUNTIME_DIR_SIZE];
	char link[SV_RUNTIME_DIR_SIZE + 32];

	if (!strpbrk(directory, SV_LOADER_CHARACTERS))
		return true;
	if (sv_runtime_dir(runtime)) {
		(void)snprintf(link, sizeof(link), "%s/lib-%016" PRIx64, runtime,
			       sv_hash(directory, strlen(directory)));
		if (symlink(directory, link) == 0 || errno == EEXIST) {
			memcpy(directory, link, sizeof(link));
			return true;
		}
	}
	return sv_fail(
		false,
		"LD_PRELOAD cannot name %.600s, and there is nowhere to put a link to it; set "
		"TMPDIR to a writable directory, or install where the path has no ' ', ':' or '$'",
		directory);
}

static bool is_verbs_library(const char *path)
{
	for (size_t i = 0; i < SV_COUNT_OF(libraries); i++)
		if (strcmp(basename(path), libraries[i]) == 0)
			return true;
	return false;
}

/* One that an outer `run` preloaded, perhaps from another installation, would come before ours. */
static bool drop_verbs_libraries(void)
{
	const char *inherited = getenv("LD_PRELOAD");
	char *list = strdup(inherited ? inherited : "");
	bool done = list ? sv_environment_set("LD_PRELOAD", "") : sv_fail(false, "%m");

	for (char *rest = list; done && rest;) {
		const char *path = strsep(&rest, " :");

		if (*path && !is_verbs_library(path))
			done = sv_environment_append("LD_PRELOAD", ":", path);
	}
	free(list);
	return done;
}

/* Ours go last: a sanitizer's runtime must be first, and a tracer of verbs must precede us. */
static bool add_library(const char *directory, const char *name)
{
	char path[PATH_MAX + 32];

	(void)snprintf(path, sizeof(path), "%s/%s", directory, name);
	if (access(path, R_OK) < 0)
		return sv_fail(false,
			       "cannot read %.600s: %m; bin/softverbs and " LIBRARY_DIR
			       " must stay side by side",
			       path);
	return sv_environment_append("LD_PRELOAD", ":", path);
}

/* GCC's shared ASan refuses to start behind a preloaded library, though ours does it no harm. */
static bool reassure_asan(void)
{
	const char *options = getenv("ASAN_OPTIONS");

	if (options && strstr(options, "verify_asan_link_order"))
		return true;
	return sv_environment_append("ASAN_OPTIONS", ":", "verify_asan_link_order=0");
}

/*
 * UCX 1.22's strong fence READs through a key that only mlx5 devices have, and so hangs on any
 * other. Releases that predate the setting would warn of it, on the program's stdout.
 */
static bool avoid_ucx_strong_fence(void)
{
	if (getenv("UCX_FENCE_MODE"))
		return true;
	return sv_environment_set("UCX_FENCE_MODE", "weak") &&
	       (getenv("UCX_WARN_UNUSED_ENV_VARS") ||
		sv_environment_set("UCX_WARN_UNUSED_ENV_VARS", "n"));
}

bool sv_environment_preload(void)
{
	char directory[PATH_MAX];

	if (!find_library_dir(directory) || !make_preloadable(directory) || !drop_verbs_libraries())
		return false;
	for (size_t i = 0; i < SV_COUNT_OF(libraries); i++)
		if (!add_library(directory, libraries[i]))
			return false;
	return sv_owner_declare() && reassure_asan() && avoid_ucx_strong_fence();
}
