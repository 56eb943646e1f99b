/* Who may have which port, within a process and between processes, and what resolves. */
#include <arpa/inet.h>

#include "cm/ids.h"

enum options {
	REUSE = 1,
	ONLY = 2,
	LISTEN = 4,
};

struct claim {
	const char *host;
	unsigned int options;
};

static const struct {
	struct claim first;
	struct claim second;
	int error;
} clashes[] = {
	{ { LOCALHOST, 0 }, { LOCALHOST, 0 }, EADDRINUSE },
	{ { "::1", LISTEN }, { "::1", 0 }, EADDRINUSE },
	{ { LOCALHOST, 0 }, { "127.0.0.2", LISTEN }, 0 },
	{ { LOCALHOST, 0 }, { "::1", 0 }, 0 },
	{ { "0.0.0.0", 0 }, { LOCALHOST, 0 }, EADDRNOTAVAIL },
	{ { "127.0.0.2", 0 }, { "0.0.0.0", 0 }, EADDRNOTAVAIL },
	{ { "0.0.0.0", 0 }, { "0.0.0.0", 0 }, EADDRNOTAVAIL },
	{ { "::", 0 }, { LOCALHOST, 0 }, EADDRNOTAVAIL },
	{ { "0.0.0.0", 0 }, { "::", 0 }, EADDRNOTAVAIL },
	{ { "::1", 0 }, { "::", ONLY }, EADDRNOTAVAIL },
	{ { "0.0.0.0", LISTEN }, { "::", ONLY | LISTEN }, 0 },
	{ { "::", ONLY }, { LOCALHOST, 0 }, 0 },
	{ { LOCALHOST, REUSE }, { LOCALHOST, REUSE }, 0 },
	{ { "0.0.0.0", REUSE }, { LOCALHOST, REUSE }, 0 },
	{ { LOCALHOST, REUSE }, { LOCALHOST, 0 }, EADDRINUSE },
	{ { LOCALHOST, 0 }, { LOCALHOST, REUSE }, EADDRINUSE },
	{ { LOCALHOST, REUSE | LISTEN }, { LOCALHOST, REUSE }, EADDRINUSE },
	{ { LOCALHOST, REUSE }, { LOCALHOST, REUSE | LISTEN }, EADDRINUSE },
	{ { LOCALHOST, REUSE }, { "0.0.0.0", REUSE | LISTEN }, EADDRNOTAVAIL },
};

static int try_claim(struct rdma_cm_id *id, const struct claim *claim)
{
	set_flag(id, RDMA_OPTION_ID_REUSEADDR, !!(claim->options & REUSE));
	set_flag(id, RDMA_OPTION_ID_AFONLY, !!(claim->options & ONLY));
	if (rdma_bind_addr(id, address(claim->host, PORT)) ||
	    (claim->options & LISTEN && rdma_listen(id, 1)))
		return errno;
	return 0;
}

static void ports_clash_as_in_the_kernel(int rank)
{
	for (size_t i = 0; i < COUNT_OF(clashes); i++) {
		struct rdma_cm_id *first = new_id(NULL, RDMA_PS_TCP);
		struct rdma_cm_id *second = new_id(NULL, RDMA_PS_TCP);
		int error;

		if (rank == 0)
			expect_ok(try_claim(first, &clashes[i].first));
		barrier();
		if (rank == peer_count() - 1 &&
		    (error = try_claim(second, &clashes[i].second)) != clashes[i].error)
			peer_fail("row %zu gave errno %d", i, error);
		barrier();
		drop_id(first);
		drop_id(second);
		barrier();
	}
	if (rank == peer_count() - 1)
		expect_log("rdma_bind_addr: another id is bound to 127.0.0.1:%u", PORT);
}

static void port_spaces_are_apart(int rank)
{
	static const enum rdma_port_space spaces[] = { RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB };

	listen_on(spaces[rank], LOCALHOST, PORT);
}

static void one_of_many_racing_binds_wins(int rank)
{
	for (uint16_t port = PORT; port < PORT + 50; port++) {
		struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);

		barrier();

		uint64_t winners = rdma_bind_addr(id, address(LOCALHOST, port)) == 0;

		if (rank != 0)
			peer_send_value(0, winners);
		for (int other = 1; rank == 0 && other < peer_count(); other++)
			winners += peer_receive_value(other);
		if (rank == 0)
			assert_int_equal(winners, 1);
		barrier();
		drop_id(id);
	}
}

static void an_ephemeral_port_is_taken_for_everyone(int rank)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);

	if (rank == 0) {
		expect_cm_ok(rdma_bind_addr(id, address(LOCALHOST, 0)));
		peer_send_value(1, ntohs(rdma_get_src_port(id)));
	} else {
		uint16_t port = (uint16_t)peer_receive_value(0);

		expect_cm_errno(rdma_bind_addr(id, address(LOCALHOST, port)), EADDRINUSE);
	}
}

static void listening_unbound_takes_a_wildcard_and_no_device(int rank)
{
	struct rdma_cm_id *id = new_id(new_channel(), RDMA_PS_TCP);

	(void)rank;
	expect_cm_ok(rdma_listen(id, 1));
	assert_int_not_equal(rdma_get_src_port(id), 0);
	expect_address(rdma_get_local_addr(id), "0.0.0.0", ntohs(rdma_get_src_port(id)));
	assert_null(id->verbs);
}

static void another_host_s_address_cannot_be_bound(int rank)
{
	struct rdma_cm_id *id = new_id(NULL, RDMA_PS_TCP);

	(void)rank;
	expect_cm_errno(rdma_bind_addr(id, address("192.0.2.1", PORT)), EADDRNOTAVAIL);
	expect_log("192.0.2.1 is not an address of soft0");
	expect_cm_ok(rdma_bind_addr(id, address(LOCALHOST, PORT)));
}

static void another_host_does_not_resolve_while_the_network_is_off(int rank)
{
	struct rdma_cm_id *id = new_id(new_channel(), RDMA_PS_TCP);

	(void)rank;
	expect_cm_ok(rdma_resolve_addr(id, NULL, address("192.0.2.1", PORT), RESOLVE_TIMEOUT_MS));
	assert_int_equal(expect_cm_event(id->channel, ADDR_ERROR).cm.status, -ENETUNREACH);
	expect_log("192.0.2.1 is on another host, and the network is off; run with --netdev");
	resolve(id, LOCALHOST, PORT);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO_WITH(ports_clash_as_in_the_kernel, 1, 1),
		SCENARIO_WITH(ports_clash_as_in_the_kernel, 2, 2),
		SCENARIO(port_spaces_are_apart, 3),
		SCENARIO(one_of_many_racing_binds_wins, 4),
		SCENARIO(an_ephemeral_port_is_taken_for_everyone, 2),
		SCENARIO(listening_unbound_takes_a_wildcard_and_no_device, 1),
		SCENARIO(another_host_s_address_cannot_be_bound, 1),
		SCENARIO(another_host_does_not_resolve_while_the_network_is_off, 1),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
