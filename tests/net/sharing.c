/* Many processes on one address, and several addresses on one machine. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "net/hosts.h"

#define VISITORS 60
#define VISITORS_AT_ONCE 4

/* UD never retransmits, so one packet lost or misdelivered fails this. */
static void exchange_datagrams(const struct side *side, int with)
{
	post_recv(side, 1, 4096, GRH_SIZE + 100);
	peer_send_value(with, 0);
	peer_receive_value(with);
	post_send(side, IBV_WR_SEND, 2, 0, 100);
	expect_success(side->send_cq, 2);
	expect_success(side->recv_cq, 1);
}

static void open_ud_to(struct side *side, int rank)
{
	side_open(side, &(struct side_options){ .type = IBV_QPT_UD });
	side_connect(side, rank);
}

/* Joins the port's users, says so, and stays until it is killed. */
static _Noreturn void visit(int ready)
{
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	struct ibv_cq *cq = context ? ibv_create_cq(context, 1, NULL, NULL, 0) : NULL;
	struct ibv_qp_init_attr init = { .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC };

	if (!cq || !ibv_create_qp(ibv_alloc_pd(context), &init))
		_exit(1);
	if (ready >= 0 && write(ready, "", 1) != 1)
		_exit(1);
	for (;;)
		pause();
}

/* Every second visitor is not waited for, and so may be killed halfway through joining. */
static pid_t start_visitor(bool wait_for_it)
{
	int ready[2];
	char byte;

	assert_int_equal(pipe(ready), 0);

	pid_t pid = fork();

	if (pid == 0)
		visit(wait_for_it ? ready[1] : -1);
	assert_true(pid > 0);
	close(ready[1]);
	if (wait_for_it)
		assert_int_equal(read(ready[0], &byte, 1), 1);
	close(ready[0]);
	return pid;
}

static void end_visitor(pid_t pid)
{
	int status;

	kill(pid, SIGKILL);
	assert_int_equal(waitpid(pid, &status, 0), pid);
	assert_true(WIFSIGNALED(status));
}

static void let_visitors_come_and_go(void)
{
	pid_t present[VISITORS_AT_ONCE] = { 0 };

	for (int i = 0; i < VISITORS + VISITORS_AT_ONCE; i++) {
		pid_t *place = &present[i % VISITORS_AT_ONCE];

		if (*place)
			end_visitor(*place);
		*place = i < VISITORS ? start_visitor(i % 2) : 0;
	}
}

static void visitors_that_are_killed_disturb_nobody(int rank)
{
	struct side side;
	bool done = false;

	join_hosts(1500);
	if (rank == 3) {
		peer_receive_value(1);
		let_visitors_come_and_go();
		peer_send_value(1, true);
	}
	if (rank > 1)
		return;
	open_ud_to(&side, 1 - rank);
	if (rank == 1)
		peer_send_value(3, true);
	while (!done) {
		exchange_datagrams(&side, 1 - rank);
		if (rank == 1)
			peer_send_value(0, done = peer_has_sent(3));
		else
			done = peer_receive_value(1);
	}
	if (rank == 1)
		peer_receive_value(3);
	assert_int_equal(counter("udp_forwarded_pkts"), 0);
}

static void the_port_is_taken_again_while_its_last_holders_die(void)
{
	become_lone_host();
	setenv("SOFTVERBS_NO_SHM", "1", 1);
	for (int i = 0; i < VISITORS / 2; i++) {
		pid_t leaving = start_visitor(true);

		kill(leaving, SIGKILL);
		end_visitor(start_visitor(true));
		end_visitor(leaving);
	}
}

static void the_port_outlives_the_process_that_opened_it(int rank)
{
	struct side side;

	join_hosts(1500);
	if (rank == 2)
		side_open(&side, NULL);
	barrier();
	if (rank < 2)
		open_ud_to(&side, 1 - rank);
	barrier();
	if (rank == 2)
		peer_await_kill();
	if (rank == 0)
		peer_kill(2);
	exchange_datagrams(&side, 1 - rank);
}

static void eight_processes_each_get_their_own_packets(int rank)
{
	struct side sides[MAX_PEERS / 2];

	join_hosts(1500);
	for (int turn = 0; turn < MAX_PEERS / 2; turn++) {
		int partner = rank ^ (2 * turn + 1);

		open_ud_to(&sides[turn], partner);
		exchange_datagrams(&sides[turn], partner);
	}
	assert_int_equal(counter("udp_rcvd_pkts"), MAX_PEERS / 2);
}

/* Ranks 0 and 1 are hosts by --addr; 2 and 3 share the rest of lo. They start in either order. */
static void hosts_by_address_live_beside_no_shm(int rank)
{
	struct side side;

	if (rank < 2)
		setenv("SOFTVERBS_ADDR", rank ? "127.0.0.3" : "127.0.0.2", 1);
	else
		setenv("SOFTVERBS_NO_SHM", "1", 1);
	if (rank / 2 != scenario_param())
		barrier();
	open_ud_to(&side, rank ^ 1);
	if (rank / 2 == scenario_param())
		barrier();
	barrier();
	exchange_datagrams(&side, rank ^ 1);
	open_ud_to(&side, rank ^ 2);
	exchange_datagrams(&side, rank ^ 2);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(visitors_that_are_killed_disturb_nobody, 4),
		SOLO(the_port_is_taken_again_while_its_last_holders_die),
		SCENARIO(the_port_outlives_the_process_that_opened_it, 3),
		SCENARIO(eight_processes_each_get_their_own_packets, MAX_PEERS),
		SCENARIO_WITH(hosts_by_address_live_beside_no_shm, 4, 0),
		SCENARIO_WITH(hosts_by_address_live_beside_no_shm, 4, 1),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
