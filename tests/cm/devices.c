/* The connection manager over several devices. */
#include <stdlib.h>

#include "cm/ids.h"

static const char *const addresses[] = { LOCALHOST, "127.115.118.1", "127.115.118.2" };

static void expect_device(const struct rdma_cm_id *id, size_t index)
{
	static const char *const names[] = { "soft0", "soft1", "soft2" };

	assert_string_equal(ibv_get_device_name(must(id->verbs)->device), names[index]);
}

static void finish_connection(struct rdma_cm_id *id)
{
	add_qp(id);
	expect_cm_ok(peer_rank() == SERVER ? rdma_accept(id, NULL) : rdma_connect(id, NULL));
	expect_cm_event(id->channel, ESTABLISHED);
	pass_message(id);
}

static void a_wildcard_listener_hears_every_device(int rank)
{
	setenv("SOFTVERBS_DEVICES", "3", 1);

	struct rdma_cm_id *listener =
		rank == SERVER ? listen_on(RDMA_PS_TCP, "0.0.0.0", PORT) : NULL;

	barrier();
	for (size_t i = 0; i < COUNT_OF(addresses); i++) {
		struct rdma_cm_id *id = listener ? next_request(listener->channel)
						 : route_to(RDMA_PS_TCP, addresses[i], PORT);

		expect_device(id, i);
		expect_address(rdma_get_local_addr(id), addresses[i], ntohs(rdma_get_src_port(id)));
		finish_connection(id);
	}
}

static void a_source_address_picks_the_device(int rank)
{
	struct rdma_cm_id *id;

	setenv("SOFTVERBS_DEVICES", rank == SERVER ? "3" : "2", 1);
	if (rank == SERVER) {
		id = listen_on(RDMA_PS_TCP, addresses[2], PORT);
		barrier();
		id = next_request(id->channel);
	} else {
		barrier();
		id = new_id(new_channel(), RDMA_PS_TCP);
		expect_cm_ok(rdma_bind_addr(id, address(addresses[1], 0)));
		resolve(id, addresses[2], PORT);
	}
	expect_device(id, rank == SERVER ? 2 : 1);
	finish_connection(id);
}

static void a_listener_is_not_at_a_device_that_its_process_lacks(int rank)
{
	setenv("SOFTVERBS_DEVICES", rank == SERVER ? "1" : "2", 1);
	if (rank == SERVER)
		listen_on(RDMA_PS_TCP, "0.0.0.0", PORT);
	barrier();
	if (rank == SERVER)
		return;

	struct rdma_cm_id *id = add_qp(route_to(RDMA_PS_TCP, addresses[1], PORT));

	expect_cm_ok(rdma_connect(id, NULL));
	expect_cm_event(id->channel, REJECTED);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(a_wildcard_listener_hears_every_device, 2),
		SCENARIO(a_source_address_picks_the_device, 2),
		SCENARIO(a_listener_is_not_at_a_device_that_its_process_lacks, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
