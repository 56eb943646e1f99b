/* Faults that are switched on and off from code, as a program sees them. */
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <softverbs/control.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/pair.h"

#define PORT_FILE "/sys/class/infiniband/soft%d/ports/1/%s"

static int control(const char *format, ...) __attribute__((format(printf, 1, 2)));

static int control(const char *format, ...)
{
	char command[256];
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);

	int number = softverbs_control(command);

	if (number < 0)
		peer_fail("%s: %s", command, strerror(errno));
	return number;
}

static void set_option(const char *variable, const char *value)
{
	assert_int_equal(setenv(variable, value, 1), 0);
}

/* The number at the start of a file of a device's port, or -1 if there is no such file. */
static long port_file(int device, const char *name)
{
	char text[128];

	(void)snprintf(text, sizeof(text), PORT_FILE, device, name);

	FILE *file = fopen(text, "r");

	if (!file)
		return -1;
	assert_non_null(fgets(text, sizeof(text), file));
	assert_int_equal(fclose(file), 0);
	return strtol(text, NULL, 10);
}

static int count_devices(void)
{
	int count = -1;

	ibv_free_device_list(must(ibv_get_device_list(&count)));
	return count;
}

static void a_cleared_rule_strikes_no_more(int rank)
{
	struct side side;

	side_open_connected(&side, NULL);
	if (rank == REQUESTER) {
		int first = control("inject %d drop", getpid());
		int second = control("inject --all 'drop: opcode = WRITE'");

		assert_int_equal(second, first + 1);
		post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 8);
		assert_int_equal(control("clear %d %d", getpid(), first), 0);
		expect_no_wc(side.send_cq);
		control("clear --all %d", second);
		expect_success(side.send_cq, 1);
	}
	expect_send_works(&side, 5000);
}

static void a_wrong_command_is_refused_with_its_reason(void)
{
	static const char *const cases[][2] = {
		{ "", "unknown command" },
		{ "inject --all", "the rule is empty" },
		{ "inject --all port-down;drop:dev=mlx5_9", "dev= takes soft0" },
		{ "inject --all link:rate=fast", "800mbit" },
		{ "clear --all 7", "there is no rule 7" },
		{ "clear 1 2 3", "usage" },
	};
	struct ibv_context *context = open_device();

	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		assert_int_equal(softverbs_control(cases[i][0]), -1);
		assert_int_equal(errno, EINVAL);
		expect_log("%s", cases[i][1]);
	}
	expect_no_event(context);
}

static void a_delay_does_not_hide_a_drop(void)
{
	struct side side;

	set_option("SOFTVERBS_FAULT", "delay:for=1ms;drop");
	side_open_looped(&side, &(struct side_options){ .type = IBV_QPT_UC });
	post_recv(&side, 1, 0, 8);
	post_send(&side, IBV_WR_SEND, 2, 0, 8);
	expect_success(side.send_cq, 2);
	expect_no_wc(side.recv_cq);
	expect_log("struck by the fault drop");
}

/* The parameter says whether the rule is for all. */
static void expired_rules_make_room(void)
{
	struct ibv_context *context = open_device();
	char target[16] = "--all";
	char command[64];

	if (!scenario_param())
		(void)snprintf(target, sizeof(target), "%d", getpid());
	for (int i = 1; i <= 40; i++) {
		assert_int_equal(control("inject %s port-down:for=1us", target), i);
		expect_event(context, IBV_EVENT_PORT_ERR, NULL);
		expect_event(context, IBV_EVENT_PORT_ACTIVE, NULL);
	}
	for (int i = 0; i < 32; i++)
		control("inject %s drop", target);
	(void)snprintf(command, sizeof(command), "inject %s drop", target);
	assert_int_equal(softverbs_control(command), -1);
	expect_log("too many");
}

static void an_inward_rule_loses_what_arrives(int rank)
{
	struct side side;

	pair_open_hastily(&side, NULL);
	if (rank == RESPONDER)
		control("inject %d drop:dir=in", getpid());
	barrier();
	if (rank == REQUESTER) {
		store_word(side.buffer, 1);
		post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 8);
		expect_wc(side.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	}
	barrier();
	assert_int_equal(load_word(side.buffer), rank == REQUESTER);
}

static void reliable_traffic_survives_every_inward_fault(int rank)
{
	struct side side;

	set_option("SOFTVERBS_FAULT", "drop:dir=in,p=0.01;duplicate:dir=both,p=0.02;"
				      "reorder:dir=in,p=0.01;corrupt:dir=in,every=97;"
				      "link:dir=both,rate=1gbit,delay=50us,jitter=50us");
	set_option("SOFTVERBS_SEED", "1");

	struct ibv_qp_attr attr = pair_prepare(&side, NULL);

	attr.timeout = 14;
	pair_connect(&side, &attr);
	for (uint32_t i = 0; i < 24; i++)
		expect_send_works(&side, 1 + i * 1500);
	if (rank == RESPONDER)
		expect_log("fault corrupt:dir=in");
}

/* 256 KiB take 105 ms, which is longer than all the QP's retries. Load can only add to that. */
static void a_slow_link_takes_its_time_and_fails_nothing(int rank)
{
	struct side side;

	struct ibv_qp_attr attr = pair_prepare(&side, &(struct side_options){ .size = 256 << 10 });

	attr.timeout = over_shared_memory() ? HASTY_TIMEOUT : attr.timeout;
	pair_connect(&side, &attr);
	if (rank == scenario_param())
		control("inject %d link:rate=20mbit,dir=%s", getpid(),
			rank == REQUESTER ? "out" : "in");

	uint64_t start = now_ms();

	barrier();
	expect_send_works(&side, 256 << 10);
	assert_true(now_ms() - start >= 104);
}

static void clearing_a_link_lets_its_packets_go(int rank)
{
	struct side side;

	side_open_connected(&side, NULL);
	if (rank == REQUESTER) {
		control("inject %d link:rate=1kbit,delay=10m", getpid());
		post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 60000);
		post_send(&side, IBV_WR_RDMA_WRITE, 2, 0, 60000);
		expect_no_wc(side.send_cq);
		control("clear --all");
		expect_success(side.send_cq, 1);
		expect_success(side.send_cq, 2);
	}
	barrier();
}

static void a_port_flaps_on_one_device_only(void)
{
	set_option("SOFTVERBS_DEVICES", "2");

	struct ibv_context *steady = open_device_at(0);
	struct ibv_context *flapping = open_device_at(1);
	long before = port_file(1, "counters/link_downed");

	control("inject --all port-down:dev=soft1,for=5ms,every=15ms");
	for (int i = 0; i < 3; i++) {
		expect_event(flapping, IBV_EVENT_PORT_ERR, NULL);
		expect_event(flapping, IBV_EVENT_PORT_ACTIVE, NULL);
	}
	control("clear");
	expect_no_event(steady);
	assert_true(port_file(1, "counters/link_downed") >= before + 3);
}

static void a_port_that_is_down_for_two_processes_counts_once(int rank)
{
	struct ibv_context *context = open_device();
	long before = port_file(0, "counters/link_downed");

	barrier();
	if (rank == 0)
		control("inject --all port-down");
	expect_event(context, IBV_EVENT_PORT_ERR, NULL);
	barrier();
	assert_int_equal(port_file(0, "state"), IBV_PORT_DOWN);
	assert_int_equal(port_file(0, "counters/link_downed"), before + 1);
	barrier();
	if (rank == 1)
		control("clear --all");
	expect_event(context, IBV_EVENT_PORT_ACTIVE, NULL);
	assert_int_equal(port_file(0, "state"), IBV_PORT_ACTIVE);
}

static void a_rule_for_all_reaches_a_latecomer_and_ends_with_the_last(int rank)
{
	struct ibv_context *context = rank == 0 ? open_device() : NULL;

	if (rank == 0)
		control("inject --all port-down;qp-fatal");
	barrier();
	if (rank == 1)
		context = open_device();
	barrier();
	if (rank == 0)
		close_device(context);
	barrier();
	if (rank == 0) {
		struct side side;

		side_open_looped(&side, NULL);
		assert_int_equal(port_file(0, "state"), IBV_PORT_DOWN);
		expect_state(side.qp, IBV_QPS_RTS);
		side_close(&side);
	}
	barrier();
	if (rank == 1)
		close_device(context);
	barrier();
	open_device();
	assert_int_equal(port_file(0, "state"), IBV_PORT_ACTIVE);
}

static void a_forked_child_is_a_latecomer(void)
{
	struct ibv_context *context = open_device();
	int status;

	control("inject --all port-down");
	expect_event(context, IBV_EVENT_PORT_ERR, NULL);

	pid_t child = fork();

	if (!child) {
		struct ibv_context *own = ibv_open_device(context->device);
		struct ibv_port_attr port;

		_exit(!own || ibv_query_port(own, 1, &port) || port.state != IBV_PORT_DOWN ||
		      softverbs_control("clear --all 1") != 0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	expect_event(context, IBV_EVENT_PORT_ACTIVE, NULL);
	expect_no_event(context);
}

static struct sockaddr_in address_of(const char *ip, uint16_t port)
{
	return (struct sockaddr_in){ AF_INET, htons(port), { inet_addr(ip) }, { 0 } };
}

static struct rdma_cm_id *bound_id(const char *ip, uint16_t port)
{
	struct sockaddr_in address = address_of(ip, port);
	struct rdma_cm_id *id;

	assert_int_equal(rdma_create_id(must(rdma_create_event_channel()), &id, NULL, RDMA_PS_TCP),
			 0);
	assert_int_equal(rdma_bind_addr(id, (struct sockaddr *)&address), 0);
	return id;
}

static void expect_cm_event(const struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event;

	assert_true(becomes_readable(id->channel->fd, PATIENCE_MS));
	assert_int_equal(rdma_get_cm_event(id->channel, &event), 0);
	assert_string_equal(rdma_event_str(event->event), rdma_event_str(type));
	assert_int_equal(rdma_ack_cm_event(event), 0);
}

static void a_removed_device_is_gone_until_the_rule_is_cleared(void)
{
	struct side side;

	set_option("SOFTVERBS_DEVICES", "2");
	side_open_looped(&side, NULL);
	post_recv(&side, 1, 0, 8);

	struct rdma_cm_id *bound = bound_id("127.0.0.1", 0);
	struct rdma_cm_id *wildcard = bound_id("0.0.0.0", 0);

	control("inject --all device-removal:dev=soft0");
	expect_event(side.context, IBV_EVENT_DEVICE_FATAL, NULL);
	expect_cm_event(bound, RDMA_CM_EVENT_DEVICE_REMOVAL);
	assert_false(becomes_readable(wildcard->channel->fd, QUIET_MS));
	expect_wc(side.recv_cq, 1, IBV_WC_WR_FLUSH_ERR);
	expect_refused(ibv_alloc_pd(side.context), EIO);
	assert_int_equal(count_devices(), 1);
	assert_int_equal(port_file(0, "state"), -1);

	struct rdma_event_channel *channel = bound->channel;

	assert_int_equal(rdma_destroy_id(bound), 0);
	rdma_destroy_event_channel(channel);
	side_close(&side);

	side_open_looped(&side, NULL);
	assert_string_equal(ibv_get_device_name(side.context->device), "soft1");
	expect_loop_works(&side);
	control("clear --all");
	assert_int_equal(count_devices(), 2);
	side_open_looped(&side, NULL);
	assert_string_equal(ibv_get_device_name(side.context->device), "soft0");
	expect_loop_works(&side);
}

static void a_removal_outlasts_the_last_context_and_reaches_a_latecomer(int rank)
{
	if (rank == 0) {
		struct ibv_context *context = open_device();

		control("inject --all device-removal");
		close_device(context);
	}
	barrier();
	assert_int_equal(count_devices(), 0);
	barrier();
	if (rank == 1)
		control("clear --all");
	barrier();
	assert_int_equal(count_devices(), 1);
}

static void a_change_of_address_is_announced(void)
{
	struct ibv_context *context = open_device();
	struct rdma_cm_id *id = bound_id("127.0.0.1", 0);

	control("inject %d addr-change", getpid());
	expect_event(context, IBV_EVENT_GID_CHANGE, NULL);
	expect_cm_event(id, RDMA_CM_EVENT_ADDR_CHANGE);
	expect_no_event(context);
}

/* Two devices of one process over shared memory, or two hosts over UDP. */
static const char *take_address(int rank, int of)
{
	static const char *const devices[] = { "127.0.0.1", "127.115.118.1" };
	static const char *const hosts[] = { "127.0.0.2", "127.0.0.3" };

	if (over_shared_memory()) {
		set_option("SOFTVERBS_DEVICES", "2");
		return devices[of];
	}
	set_option("SOFTVERBS_ADDR", hosts[rank]);
	return hosts[of];
}

static void a_partition_can_be_one_way(int rank)
{
	const char *own = take_address(rank, rank);
	const char *other = take_address(rank, !rank);
	struct side side;

	side_open_connected(&side,
			    &(struct side_options){ .type = IBV_QPT_UD,
						    .device = over_shared_memory() ? rank : 0 });
	post_recv(&side, 1, 0, 128);
	if (rank == 0)
		control("inject --all partition:a=%s,b=%s,dir=out", own, other);
	barrier();
	post_send(&side, IBV_WR_SEND, 2, 0, 8);
	expect_success(side.send_cq, 2);
	if (rank == 0)
		expect_success(side.recv_cq, 1);
	barrier();
	expect_no_wc(side.recv_cq);
	if (rank == 0)
		expect_log("packets from %s to %s are lost", own, other);
}

static void a_partition_stops_a_new_connection_until_it_heals(int rank)
{
	const char *own = take_address(rank, rank);
	const char *other = take_address(rank, !rank);
	struct sockaddr_in server = address_of(other, 7471);
	struct rdma_cm_id *id = bound_id(own, rank == RESPONDER ? 7471 : 0);

	if (rank == RESPONDER) {
		assert_int_equal(rdma_listen(id, 1), 0);
		control("inject %d partition:a=%s,b=%s", getpid(), own, other);
	}
	barrier();
	if (rank == REQUESTER) {
		assert_int_equal(rdma_resolve_addr(id, NULL, (struct sockaddr *)&server, 1000), 0);
		expect_cm_event(id, RDMA_CM_EVENT_ADDR_RESOLVED);
		assert_int_equal(rdma_resolve_route(id, 1000), 0);
		expect_cm_event(id, RDMA_CM_EVENT_ROUTE_RESOLVED);
		assert_int_equal(rdma_connect(id, &(struct rdma_conn_param){ .qp_num = 9 }), 0);
	} else {
		expect_log("are lost, by the fault partition");
		assert_false(becomes_readable(id->channel->fd, QUIET_MS));
		control("clear %d", getpid());
		expect_cm_event(id, RDMA_CM_EVENT_CONNECT_REQUEST);
	}
	barrier();
}

int main(int argc, char **argv)
{
	const struct scenario scenarios[] = {
		SCENARIO(a_cleared_rule_strikes_no_more, 2),
		SOLO(a_wrong_command_is_refused_with_its_reason),
		SOLO(a_delay_does_not_hide_a_drop),
		SOLO_WITH(expired_rules_make_room, false),
		SOLO_WITH(expired_rules_make_room, true),
		SCENARIO(an_inward_rule_loses_what_arrives, 2),
		SCENARIO(reliable_traffic_survives_every_inward_fault, 2),
		SCENARIO_WITH(a_slow_link_takes_its_time_and_fails_nothing, 2, REQUESTER),
		SCENARIO_WITH(a_slow_link_takes_its_time_and_fails_nothing, 2, RESPONDER),
		SCENARIO(clearing_a_link_lets_its_packets_go, 2),
		SOLO(a_port_flaps_on_one_device_only),
		SCENARIO(a_port_that_is_down_for_two_processes_counts_once, 2),
		SCENARIO(a_rule_for_all_reaches_a_latecomer_and_ends_with_the_last, 2),
		SOLO(a_forked_child_is_a_latecomer),
		SOLO(a_removed_device_is_gone_until_the_rule_is_cleared),
		SCENARIO(a_removal_outlasts_the_last_context_and_reaches_a_latecomer, 2),
		SOLO(a_change_of_address_is_announced),
		SCENARIO(a_partition_can_be_one_way, 2),
		SCENARIO(a_partition_stops_a_new_connection_until_it_heals, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
