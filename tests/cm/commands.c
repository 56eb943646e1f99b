/* Commands written straight to the device file: malformed ones, and those of other libraries. */
#include <fcntl.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <rdma/rdma_user_cm.h>

#include "support/expect.h"

enum {
	WRITE_CM_EVENT = 24,
	ADDR_RESOLVED = 0,
	USER_EVENT = 18,
	MAX_ARGUMENTS = 320,
};

#define POINTER(object) ((uint64_t)(uintptr_t)(object))
/* Returns 0 or an errno. */
#define command(fd, name, arguments, out) \
	write_command(fd, RDMA_USER_CM_CMD_##name, &(arguments), sizeof(arguments), out)

static int write_command(int fd, uint32_t number, const void *arguments, size_t in, size_t out)
{
	const struct rdma_ucm_cmd_hdr header = { number, (uint16_t)in, (uint16_t)out };
	uint8_t bytes[sizeof(header) + MAX_ARGUMENTS];

	memcpy(bytes, &header, sizeof(header));
	memcpy(bytes + sizeof(header), arguments, in);

	ssize_t written = write(fd, bytes, sizeof(header) + in);

	if (written < 0)
		return errno;
	assert_int_equal(written, sizeof(header) + in);
	return 0;
}

static int open_channel(void)
{
	int fd = open("/dev/infiniband/rdma_cm", O_RDWR | O_NONBLOCK);

	assert_true(fd >= 0);
	return fd;
}

static uint32_t create_id(int fd, uint16_t space)
{
	uint32_t id = UINT32_MAX;
	const struct rdma_ucm_create_id create = { .uid = 77,
						   .response = POINTER(&id),
						   .ps = space };

	expect_ok(command(fd, CREATE_ID, create, sizeof(id)));
	return id;
}

static int get_event(int fd, struct rdma_ucm_event_resp *event)
{
	const struct rdma_ucm_get_event get = { POINTER(event) };

	return command(fd, GET_EVENT, get, sizeof(*event));
}

static void *forbidden_page(void)
{
	return mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void malformed_commands_get_the_kernel_s_errno(int rank)
{
	int fd = open_channel();
	uint32_t id = 0;
	struct rdma_ucm_create_id create = { .response = POINTER(&id), .ps = RDMA_PS_TCP };
	const struct rdma_ucm_cmd_hdr too_long = { RDMA_USER_CM_CMD_CREATE_ID, 100, 4 };
	struct rdma_ucm_listen listen = { .id = 12345 };

	(void)rank;
	expect_errno(write(fd, "abc", 3) < 0 ? errno : 0, EINVAL);
	expect_log("the 3 bytes are not a whole command");
	expect_errno(write(fd, &too_long, sizeof(too_long)) < 0 ? errno : 0, EINVAL);
	expect_errno(write(fd, forbidden_page(), 32) < 0 ? errno : 0, EFAULT);
	expect_errno(write_command(fd, 1000, &create, sizeof(create), 4), EINVAL);
	expect_errno(command(fd, GET_OPTION, create, 4), ENOSYS);
	expect_errno(write_command(fd, RDMA_USER_CM_CMD_CREATE_ID, &create, 8, 4), EINVAL);
	expect_errno(command(fd, CREATE_ID, create, 3), ENOSPC);
	create.ps = 0x999;
	expect_errno(command(fd, CREATE_ID, create, 4), EINVAL);
	expect_errno(command(fd, LISTEN, listen, 0), ENOENT);
	listen.id = create_id(open_channel(), RDMA_PS_TCP);
	expect_errno(command(fd, LISTEN, listen, 0), EINVAL);
}

/* Inside the device, that address stands for the null region. */
static void an_option_at_the_last_address_cannot_be_read(int rank)
{
	int fd = open_channel();
	const struct rdma_ucm_set_option option = {
		.optval = UINT64_MAX,
		.id = create_id(fd, RDMA_PS_TCP),
		.level = RDMA_OPTION_ID,
		.optname = RDMA_OPTION_ID_TOS,
		.optlen = 1,
	};

	(void)rank;
	expect_errno(command(fd, SET_OPTION, option, 0), EFAULT);
}

static void a_written_event_comes_back_and_survives_a_bad_pointer(int rank)
{
	int fd = open_channel();
	const uint32_t arguments[] = { create_id(fd, RDMA_PS_TCP), 0, USER_EVENT, 5, 0xabc, 0xdef };
	struct rdma_ucm_event_resp event = { 0 };

	(void)rank;
	expect_ok(write_command(fd, WRITE_CM_EVENT, arguments, sizeof(arguments), 0));
	expect_errno(get_event(fd, forbidden_page()), EFAULT);
	expect_ok(get_event(fd, &event));
	assert_int_equal(event.uid, 77);
	assert_int_equal(event.event, USER_EVENT);
	assert_int_equal(event.status, 5);
	assert_memory_equal(&event.param, &arguments[4], sizeof(uint64_t));
	expect_errno(get_event(fd, &event), EAGAIN);
}

static void the_commands_from_before_af_ib_work(int rank)
{
	int fd = open_channel();
	uint32_t id = create_id(fd, RDMA_PS_UDP);
	const struct sockaddr_in6 host = { AF_INET6, htons(7471), 0, IN6ADDR_LOOPBACK_INIT, 0 };
	const struct rdma_ucm_bind_ip bind = { .id = id, .addr = host };
	const struct rdma_ucm_resolve_ip resolve = { .id = id, .dst_addr = host };
	struct rdma_ucm_query_route_resp route = { 0 };
	const struct rdma_ucm_query query = { .response = POINTER(&route), .id = id };
	struct rdma_ucm_event_resp event = { .event = UINT32_MAX };

	(void)rank;
	expect_ok(command(fd, BIND_IP, bind, 0));
	expect_ok(command(fd, RESOLVE_IP, resolve, 0));
	expect_ok(get_event(fd, &event));
	assert_int_equal(event.event, ADDR_RESOLVED);
	expect_ok(command(fd, QUERY_ROUTE, query, sizeof(route)));
	assert_memory_equal(&route.src_addr, &host, sizeof(host));
	assert_memory_equal(route.ib_route[0].dgid, &host.sin6_addr, sizeof(host.sin6_addr));
	assert_int_not_equal(route.node_guid, 0);
}

/* ASan keeps the addresses above 4 GiB for itself, and objects to any use of them. */
#ifdef __SANITIZE_ADDRESS__
#define HIGH_WORDS 1
#else
#define HIGH_WORDS 4
#endif

/* Small numbers, so that handles, families and sizes are often valid and never a real pointer. */
static void seeded_nonsense_is_refused_or_harmless(int rank)
{
	static uint8_t response[1024];
	int fd = open_channel();
	unsigned int seed = 1;
	unsigned int accepted = 0;

	(void)rank;
	for (int round = 0; round < 20000; round++) {
		uint64_t arguments[MAX_ARGUMENTS / sizeof(uint64_t)] = { 0 };

		if (round % 500 == 0)
			create_id(fd, round % 1000 ? RDMA_PS_TCP : RDMA_PS_UDP);
		for (size_t i = 0; i < COUNT_OF(arguments); i++)
			if (rand_r(&seed) % 2)
				arguments[i] = (uint64_t)(rand_r(&seed) % HIGH_WORDS) << 32 |
					       rand_r(&seed) % 32;
		if (rand_r(&seed) % 2)
			arguments[0] = POINTER(response);
		accepted += !write_command(fd, (uint32_t)rand_r(&seed) % 26, arguments,
					   sizeof(arguments), sizeof(response));
	}
	assert_true(accepted > 0);
	create_id(fd, RDMA_PS_TCP);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(malformed_commands_get_the_kernel_s_errno, 1),
		SCENARIO(an_option_at_the_last_address_cannot_be_read, 1),
		SCENARIO(a_written_event_comes_back_and_survives_a_bad_pointer, 1),
		SCENARIO(the_commands_from_before_af_ib_work, 1),
		SCENARIO(seeded_nonsense_is_refused_or_harmless, 1),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
