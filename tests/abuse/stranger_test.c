/*
 * A third process that does not keep to the protocol is refused, and a pair's traffic goes on.
 * It never opens the device: it is built from the library's own registry and ring code.
 */
#include <fcntl.h>
#include <grp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/registry.h"
#include "link/ring.h"
#include "support/pair.h"

#define NOBODY 65534
#define GUARD 0x5a

/* The responder is the one that the stranger calls. */
enum {
	STRANGER = 2
};

struct stranger {
	struct sv_registry registry;
	struct address victim;
	uint16_t slot; /* free, for the stranger to claim */
	unsigned short random[3];
	struct sv_ring_budget budget;
};

/* Plays the pair's part: after the stranger's visit, the victim's log has this text. */
static void receive_stranger(int rank, const char *complaint)
{
	struct side side;

	side_open(&side, NULL);
	side_connect(&side, 1 - rank);
	fill_bytes(side.buffer, side.options.size, GUARD);
	peer_send(STRANGER, &side.local, sizeof(side.local));
	barrier();
	expect_filled(side.buffer, side.options.size, GUARD);
	if (rank == RESPONDER && complaint)
		expect_log("%s", complaint);
	expect_send_works(&side, 50000);
}

static void arrive(struct stranger *stranger)
{
	static struct sv_config config;
	struct address requester;

	*stranger = (struct stranger){ .slot = SV_ROW_SIZE, .random = { 1, 2, 3 } };
	sv_config_defaults(&config);
	sv_registry_init(&stranger->registry, &config);
	peer_receive(REQUESTER, &requester, sizeof(requester));
	peer_receive(RESPONDER, &stranger->victim, sizeof(stranger->victim));
	while (stranger->slot == sv_slot_of(requester.qp_num) ||
	       stranger->slot == sv_slot_of(stranger->victim.qp_num))
		stranger->slot++;
}

static void depart(void)
{
	barrier();
	peer_leave();
}

static int offer_ring(const struct stranger *stranger, int ring_fd)
{
	const struct sv_greeting greeting = { .purpose = SV_PURPOSE_RING,
					      .slot = stranger->slot,
					      .target = sv_slot_of(stranger->victim.qp_num) };
	int connection = sv_registry_connect(&stranger->registry, SV_SLOT_NAME, greeting.target);

	assert_return_code(connection, errno);
	assert_true(sv_registry_greet(connection, greeting, ring_fd));
	return connection;
}

static void expect_hang_up(int connection)
{
	struct pollfd watched = { .fd = connection, .events = POLLRDHUP };

	assert_int_equal(poll(&watched, 1, PATIENCE_MS), 1);
	close(connection);
}

static void fill_randomly(struct stranger *stranger, void *data, size_t size)
{
	fill_pattern(data, size, (uint64_t)nrand48(stranger->random));
}

static void a_ring_full_of_garbage_is_refused(int rank)
{
	struct stranger stranger;

	if (rank != STRANGER) {
		receive_stranger(rank, "garbage");
		return;
	}
	arrive(&stranger);
	for (int round = 0; round < 50; round++) {
		int ring_fd = sv_ring_create();
		struct sv_ring *ring = must(sv_ring_map(ring_fd, NULL));
		struct sv_ring_writer writer;

		sv_ring_start_writing(&writer, ring, &stranger.budget);
		fill_randomly(&stranger, ring, sizeof(*ring));
		/* Without true stamps the ring would merely look empty. */
		for (uint64_t position = 0; position < SV_RING_SMALL; position += SV_CACHE_LINE)
			((struct sv_record *)(void *)&writer.ring->records[position])->stamp =
				sv_ring_stamp(position);
		expect_hang_up(offer_ring(&stranger, ring_fd));
		sv_ring_unmap(ring);
		close(ring_fd);
	}
	depart();
}

static void write_random_control_message(struct stranger *stranger, struct sv_ring_writer *writer,
					 uint8_t opcode)
{
	uint32_t words[128];
	struct sv_outgoing outgoing = { .packet = { .opcode = opcode, .pkey = SV_DEFAULT_PKEY },
					.iov_count = 1 };

	/* Small numbers get past more checks than random ones. */
	fill_randomly(stranger, words, sizeof(words));
	for (size_t i = 0; i < COUNT_OF(words); i++)
		words[i] %= words[i] & 0x100 ? 8 : UINT32_MAX;
	outgoing.packet.length = (uint32_t)nrand48(stranger->random) % sizeof(words);
	outgoing.iov[0] = (struct iovec){ words, outgoing.packet.length };
	assert_int_equal(sv_ring_write(SV_GENERAL, writer, &outgoing, false), SV_SEND_DONE);
}

static void control_messages_of_nonsense_do_no_harm(int rank)
{
	struct stranger stranger;

	if (rank != STRANGER) {
		receive_stranger(rank, NULL);
		return;
	}
	arrive(&stranger);
	for (unsigned int opcode = 0; opcode <= UINT8_MAX; opcode++) {
		struct sv_ring_writer writer;
		int ring_fd;

		if (sv_opcodes[opcode].operation != SV_OPERATION_CONTROL)
			continue;
		ring_fd = sv_ring_create();
		sv_ring_start_writing(&writer, must(sv_ring_map(ring_fd, NULL)), &stranger.budget);
		writer.limit = SV_RING_LARGE;
		for (int i = 0; i < 300; i++)
			write_random_control_message(&stranger, &writer, (uint8_t)opcode);
		/* A ring is drained when its writer hangs up. */
		close(offer_ring(&stranger, ring_fd));
		eventually(writer.ring->consumed == writer.position);
		close(ring_fd);
	}
	depart();
}

enum imitation {
	NO_FILE,
	UNSEALED,
	TOO_SHORT
};

static void something_that_is_no_ring_is_refused(int rank)
{
	struct stranger stranger;
	int file = -1;

	if (rank != STRANGER) {
		receive_stranger(rank, "no valid ring");
		return;
	}
	arrive(&stranger);
	if (scenario_param() != NO_FILE) {
		file = memfd_create("imitation", MFD_CLOEXEC | MFD_ALLOW_SEALING);
		expect_ok(ftruncate(file,
				    scenario_param() == TOO_SHORT ? 4096 : sizeof(struct sv_ring)));
	}
	if (scenario_param() == TOO_SHORT)
		expect_ok(fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW));
	expect_hang_up(offer_ring(&stranger, file));
	depart();
}

static int call_victim(const struct stranger *stranger)
{
	return sv_registry_connect(&stranger->registry, SV_SLOT_NAME,
				   sv_slot_of(stranger->victim.qp_num));
}

static void another_protocol_version_is_refused(int rank)
{
	struct sv_greeting greeting = { .magic = SV_PROTOCOL_MAGIC,
					.version = SV_PROTOCOL_VERSION + 1,
					.purpose = SV_PURPOSE_RING };
	struct stranger stranger;
	int connection;

	if (rank != STRANGER) {
		receive_stranger(rank, "another protocol version");
		return;
	}
	arrive(&stranger);
	/* A caller that says nothing at all must not hold up the next. */
	assert_return_code(call_victim(&stranger), errno);
	connection = call_victim(&stranger);
	greeting.slot = stranger.slot;
	assert_int_equal(send(connection, &greeting, sizeof(greeting), MSG_NOSIGNAL),
			 sizeof(greeting));
	expect_hang_up(connection);
	depart();
}

static void become_another_user(void)
{
	if (getuid() == NOBODY || setgroups(0, NULL) || setgid(NOBODY) || setuid(NOBODY))
		peer_skip("this user cannot become another");
}

static void a_caller_of_another_user_is_refused(int rank)
{
	struct stranger stranger;

	if (rank != STRANGER) {
		receive_stranger(rank, "another user");
		return;
	}
	arrive(&stranger);
	become_another_user();
	stranger.registry.users = (struct sv_users){ .owner = NOBODY };
	/* Both ends check. */
	assert_int_equal(call_victim(&stranger), -1);
	expect_errno(errno, EACCES);
	depart();
}

static void nothing_is_sent_to_another_user_who_holds_a_slot(int rank)
{
	static struct sv_config config;
	struct sv_registry registry;
	struct ibv_qp_attr attr;
	struct side side;
	int listener, connection;
	uint16_t slot;

	if (rank == REQUESTER) {
		side_open(&side, NULL);
		side.remote = side.local;
		side.remote.qp_num =
			(uint32_t)peer_receive_value(RESPONDER) << SV_SLOT_SHIFT | 0x11;
		attr = side_attr(&side);
		attr.timeout = HASTY_TIMEOUT;
		qp_advance(side.qp, &attr, IBV_QPS_RTS);
		post_send(&side, IBV_WR_SEND, 1, 0, 8);
		expect_wc(side.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
		expect_log("another user");
		barrier();
		return;
	}
	sv_config_defaults(&config);
	sv_registry_init(&registry, &config);
	become_another_user();
	listener = sv_registry_take_slot(&registry, false, 0, &slot);
	assert_return_code(listener, errno);
	peer_send_value(REQUESTER, slot);
	barrier();
	assert_true(becomes_readable(listener, 0));
	while ((connection = accept(listener, NULL, NULL)) >= 0) {
		assert_int_equal(recv(connection, &slot, 1, 0), 0);
		close(connection);
	}
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(a_ring_full_of_garbage_is_refused, 3),
		SCENARIO(control_messages_of_nonsense_do_no_harm, 3),
		SCENARIO_WITH(something_that_is_no_ring_is_refused, 3, NO_FILE),
		SCENARIO_WITH(something_that_is_no_ring_is_refused, 3, UNSEALED),
		SCENARIO_WITH(something_that_is_no_ring_is_refused, 3, TOO_SHORT),
		SCENARIO(another_protocol_version_is_refused, 3),
		SCENARIO(a_caller_of_another_user_is_refused, 3),
		SCENARIO(nothing_is_sent_to_another_user_who_holds_a_slot, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
