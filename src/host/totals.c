#include "host/totals.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "base/descriptor.h"
#include "base/hash.h"
#include "host/runtime_dir.h"
#include "host/survey.h"

#define TOTALS_SIZE (SV_COUNTER_COUNT * sizeof(uint64_t))

/* The inode numbers of namespaces are reused, so that is only for kernels before 5.14. */
static uint64_t network_namespace(void)
{
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	uint64_t cookie = 0;
	socklen_t size = sizeof(cookie);
	struct stat file;

	if (getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size) != 0 &&
	    stat("/proc/self/ns/net", &file) == 0)
		cookie = file.st_ino;
	sv_fd_close(&fd);
	return cookie;
}

static int open_file(const char *path, int flags)
{
	return (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0600);
}

void sv_totals_name(const struct sv_config *config, char name[SV_TOTALS_NAME_SIZE])
{
	struct {
		uint64_t layout;
		uint64_t network;
		union ibv_gid addr;
		char boot[40];
	} host = { SV_COUNTER_COUNT, network_namespace(), config->addr, "" };
	int fd = open_file("/proc/sys/kernel/random/boot_id", O_RDONLY);

	if (!config->has_addr && config->index)
		host.addr = sv_loopback_of_device(config->index);
	sv_fd_read(fd, host.boot, sizeof(host.boot));
	sv_fd_close(&fd);
	(void)snprintf(name, SV_TOTALS_NAME_SIZE, "counters-%016" PRIx64,
		       sv_hash((const char *)&host, sizeof(host)));
}

/* Blocks are allocated first, or a full disk would raise SIGBUS; a size limit, SIGXFSZ. */
static bool make_room(int fd)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= TOTALS_SIZE &&
	       syscall(SYS_fallocate, fd, 0, (off_t)0, (off_t)TOTALS_SIZE) == 0;
}

int sv_totals_open(const struct sv_config *config, int flags)
{
	char path[SV_RUNTIME_DIR_SIZE + SV_TOTALS_NAME_SIZE + 16];
	char name[SV_TOTALS_NAME_SIZE];

	if (!sv_runtime_dir(path))
		return -1;
	sv_totals_name(config, name);
	(void)snprintf(path + strlen(path), sizeof(name) + 16, "/%s.totals", name);
	return open_file(path, O_RDWR | flags);
}

static _Atomic uint64_t *map_totals(const struct sv_config *config, int flags)
{
	int fd = sv_totals_open(config, flags);
	void *totals = MAP_FAILED;

	if (fd >= 0 && make_room(fd))
		totals = mmap(NULL, TOTALS_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	sv_fd_close(&fd);
	return totals == MAP_FAILED ? NULL : totals;
}

void sv_totals_publish(const struct sv_config *config, const uint64_t counters[SV_COUNTER_COUNT],
		       uint64_t published[SV_COUNTER_COUNT])
{
	if (memcmp(counters, published, TOTALS_SIZE) == 0)
		return;

	int saved = errno;
	_Atomic uint64_t *totals = map_totals(config, O_CREAT);

	if (totals) {
		for (size_t i = 0; i < SV_COUNTER_COUNT; i++)
			atomic_fetch_add(&totals[i], counters[i] - published[i]);
		memcpy(published, counters, TOTALS_SIZE);
		munmap((void *)totals, TOTALS_SIZE);
	}
	errno = saved;
}

void sv_totals_collect(const struct sv_config *config, uint64_t totals[SV_COUNTER_COUNT])
{
	struct sv_survey survey;

	if (sv_survey_ask(&survey, 0, &(struct sv_question){ .type = SV_ASK_PUBLISH }))
		sv_survey_free(&survey);

	_Atomic uint64_t *shared = map_totals(config, 0);

	for (size_t i = 0; i < SV_COUNTER_COUNT; i++)
		totals[i] = shared ? atomic_load(&shared[i]) : 0;
	if (shared)
		munmap((void *)shared, TOTALS_SIZE);
}
