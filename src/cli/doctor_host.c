/* What this host allows. Each check tries the very mechanism that the device would use. */
#include <fcntl.h>
#include <netinet/udp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/descriptor.h"
#include "base/witness.h"
#include "cli/doctor.h"
#include "host/registry.h"
#include "host/runtime_dir.h"
#include "link/udp_socket.h"

enum {
	AMPLE_DESCRIPTORS = 1024,
	AMPLE_SOCKET_BUFFER = 4 << 20,
	KIB = 1024
};

static bool check_shared_memory(void)
{
	int fd = memfd_create("softverbs-doctor", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	bool works = fd >= 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) == 0;

	sv_fd_close(&fd);
	if (works) {
		sv_doctor_report(SV_VERDICT_OK, "shared memory", "memfds can be made and sealed");
	} else {
		sv_doctor_report(SV_VERDICT_FAIL, "shared memory",
				 "cannot make a sealed memfd: %m");
		sv_doctor_advise("allow memfd_create and fcntl in the sandbox's seccomp profile");
	}
	return works;
}

static bool check_registry(const struct sv_config *config)
{
	struct sv_registry registry;
	uint16_t slot;

	sv_registry_init(&registry, config);

	int fd = sv_registry_take_slot(&registry, config->network, (uint32_t)getpid(), &slot);

	if (fd >= 0) {
		sv_fd_close(&fd);
		sv_doctor_report(SV_VERDICT_OK, "finding peers",
				 "abstract unix sockets can be bound");
		return true;
	}

	bool full = errno == EADDRINUSE;

	sv_doctor_report(SV_VERDICT_FAIL, "finding peers", "cannot take a process slot: %m");
	sv_doctor_advise("%s", full ? "end some of the processes that `softverbs status` lists"
				    : "allow abstract unix sockets in the sandbox's profile");
	return false;
}

static bool read_line(const char *path, char *line, int size)
{
	FILE *file = fopen(path, "re");
	bool done = file && fgets(line, size, file);

	if (file)
		(void)fclose(file);
	return done;
}

/* How many processors' worth of time the container may use, or 0 if it has no quota. */
static double cpu_quota(void)
{
	char line[64];
	char *period;

	if (!read_line("/sys/fs/cgroup/cpu.max", line, sizeof(line)))
		return 0;

	double quota = strtod(line, &period);

	return quota > 0 ? quota / strtod(period, NULL) : 0;
}

static void check_processors(void)
{
	cpu_set_t allowed;
	int count = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
			    ? CPU_COUNT(&allowed)
			    : (int)sysconf(_SC_NPROCESSORS_ONLN);
	double quota = cpu_quota();

	if (count < 2) {
		sv_doctor_report(SV_VERDICT_WARN, "busy polling",
				 "one processor, so two programs that poll must take turns");
		sv_doctor_advise("allow two or more (taskset, docker --cpuset-cpus)");
	} else if (quota > 0 && quota < 2) {
		sv_doctor_report(SV_VERDICT_WARN, "busy polling",
				 "a quota of %.1f processors will pause two programs that poll",
				 quota);
		sv_doctor_advise("raise cpu.max to two processors or more (docker --cpus 2)");
	} else {
		sv_doctor_report(SV_VERDICT_OK, "busy polling", "%d processors", count);
	}
}

static void check_descriptors(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);

	bool ample = limit.rlim_cur >= AMPLE_DESCRIPTORS;

	sv_doctor_report(ample ? SV_VERDICT_OK : SV_VERDICT_WARN, "descriptors",
			 "up to %ju; each peer process and each channel takes some",
			 (uintmax_t)limit.rlim_cur);
	if (!ample)
		sv_doctor_advise("ulimit -n %d", AMPLE_DESCRIPTORS);
}

static void check_view(void)
{
	char directory[SV_RUNTIME_DIR_SIZE];

	if (sv_runtime_dir(directory)) {
		sv_doctor_report(SV_VERDICT_OK, "sysfs view", "kept in %s", directory);
		return;
	}
	sv_doctor_report(SV_VERDICT_WARN, "sysfs view",
			 "nowhere to write, so its files can be read but not listed");
	sv_doctor_advise("set TMPDIR to a writable directory");
}

static void check_witness(void)
{
	size_t size = getauxval(AT_PAGESZ);
	void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct sv_witness witness;

	if (page != MAP_FAILED && sv_witness_take(&witness, (uintptr_t)page, size)) {
		sv_witness_dismiss(&witness);
		sv_doctor_report(
			SV_VERDICT_OK, "stale regions",
			"--check finds replaced pages with vmsplice, in %d pages of a region",
			SV_WITNESS_PAGES);
	} else {
		sv_doctor_report(
			SV_VERDICT_WARN, "stale regions",
			"--check finds unmapped pages, but not replaced ones: vmsplice: %m");
		sv_doctor_advise("allow vmsplice in the sandbox's seccomp profile");
	}
	if (page != MAP_FAILED)
		munmap(page, size);
}

static void check_offload(int fd, int option, int value, const char *subject, const char *benefit,
			  const char *kernel)
{
	if (sv_udp_set_option(fd, SOL_UDP, option, value)) {
		sv_doctor_report(SV_VERDICT_OK, subject, "%s", benefit);
		return;
	}
	sv_doctor_report(SV_VERDICT_WARN, subject, "each packet takes a system call: %m");
	sv_doctor_advise("use Linux %s or later, outside any sandbox that emulates it", kernel);
}

static void check_socket_buffer(int fd)
{
	uint32_t bytes = sv_udp_receive_buffer(fd);
	bool ample = bytes >= AMPLE_SOCKET_BUFFER;

	sv_doctor_report(ample ? SV_VERDICT_OK : SV_VERDICT_WARN, "socket buffer", "%u KiB%s",
			 bytes / KIB, ample ? "" : ", which limits the data in flight");
	if (!ample)
		sv_doctor_advise("sysctl -w net.core.rmem_max=%d net.core.wmem_max=%d",
				 AMPLE_SOCKET_BUFFER, AMPLE_SOCKET_BUFFER);
}

/* Looks in a table such as /proc/net/udp for another user's socket on the RoCE port. */
static bool find_port_holder(const char *table, unsigned long *uid)
{
	enum {
		LOCAL_ADDRESS = 1,
		OWNER = 7
	};
	FILE *file = fopen(table, "re");
	char line[256];
	bool found = false;

	while (file && !found && fgets(line, sizeof(line), file)) {
		char *fields[OWNER + 1];
		char *rest = line;

		for (int i = 0; i <= OWNER; i++)
			fields[i] = strtok_r(rest, " ", &rest);

		const char *colon = fields[OWNER] ? strchr(fields[LOCAL_ADDRESS], ':') : NULL;

		if (colon && strtoul(colon + 1, NULL, 16) == SV_ROCE_PORT) {
			*uid = strtoul(fields[OWNER], NULL, 10);
			found = *uid != geteuid();
		}
	}
	if (file)
		(void)fclose(file);
	return found;
}

static void check_roce_port(void)
{
	unsigned long uid;

	if (!find_port_holder("/proc/net/udp", &uid) && !find_port_holder("/proc/net/udp6", &uid)) {
		sv_doctor_report(SV_VERDICT_OK, "UDP port 4791", "no other user holds it");
		return;
	}
	sv_doctor_report(SV_VERDICT_WARN, "UDP port 4791",
			 "held by uid %lu, perhaps for the kernel's Soft-RoCE", uid);
	sv_doctor_advise(
		"use another address (--addr) or network namespace, or `rdma link delete`");
}

static bool has_carryless_multiply(void)
{
#if defined(__x86_64__) || defined(__i386__)
	return __builtin_cpu_supports("pclmul");
#elif defined(__aarch64__)
	return getauxval(AT_HWCAP) & HWCAP_PMULL;
#else
	return false;
#endif
}

static void check_crc(void)
{
	if (has_carryless_multiply()) {
		sv_doctor_report(SV_VERDICT_OK, "ICRC",
				 "the processor has carry-less multiplication");
		return;
	}
	sv_doctor_report(SV_VERDICT_WARN, "ICRC",
			 "no carry-less multiplication, so checksums are slow");
	sv_doctor_advise("give a virtual machine the host's processor model (qemu -cpu host)");
}

/* The socket is never bound, and sends nothing. */
static void check_network(void)
{
	int fd = sv_udp_open_receiver(AF_INET);

	if (fd < 0) {
		sv_doctor_report(SV_VERDICT_WARN, "UDP", "cannot make a socket: %m");
		sv_doctor_advise("allow AF_INET sockets in the sandbox's profile");
		return;
	}
	check_offload(fd, UDP_SEGMENT, 0, "UDP GSO", "packets are sent in trains", "4.18");
	check_offload(fd, UDP_GRO, 1, "UDP GRO", "packets are received in trains", "5.0");
	check_socket_buffer(fd);
	sv_fd_close(&fd);
	check_roce_port();
	check_crc();
}

bool sv_doctor_check_host(const struct sv_config *config)
{
	printf("On this host\n");

	bool has_memory = check_shared_memory();
	bool has_registry = check_registry(config);

	check_processors();
	check_descriptors();
	check_view();
	check_witness();
	printf("\nBetween hosts (--netdev, --addr)\n");
	check_network();
	return has_memory && has_registry;
}
