/* What each log level says, and what it keeps quiet about. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "support/pair.h"

static void set_level(const char *level)
{
	assert_int_equal(setenv("SOFTVERBS_LOG", level, 1), 0);
}

static void modify_without_rnr_timer(struct side *side)
{
	struct ibv_qp_attr attr = side_attr(side);
	int mask = required_mask(IBV_QPT_RC, IBV_QPS_RTR) & ~IBV_QP_MIN_RNR_TIMER;

	attr.qp_state = IBV_QPS_RTR;
	expect_errno(ibv_modify_qp(side->qp, &attr, mask), EINVAL);
}

static void open_in_init(struct side *side, const char *level)
{
	set_level(level);
	side_open(side, NULL);
	side->remote = side->local;

	struct ibv_qp_attr attr = side_attr(side);

	qp_advance(side->qp, &attr, IBV_QPS_INIT);
}

static void a_refused_modify_names_the_missing_attribute(void)
{
	struct side side;

	open_in_init(&side, "warn");
	modify_without_rnr_timer(&side);
	expect_log("qp %#x: INIT to RTR needs IBV_QP_MIN_RNR_TIMER, which attr_mask lacks",
		   side.qp->qp_num);
	assert_int_equal(count_log_lines(""), 1);
}

static void a_full_receive_queue_warns_only_before_its_first_message(void)
{
	struct ibv_recv_wr extra = { 0 }, *bad;
	struct side side;

	set_level("warn");
	side_open_looped(&side, &(struct side_options){ .depth = 1 });
	post_recv(&side, 1, 0, 8);
	expect_errno(ibv_post_recv(side.qp, &extra, &bad), ENOMEM);
	assert_int_equal(count_log_lines("slots of the receive queue"), 1);

	post_send(&side, IBV_WR_SEND, 2, 8, 8);
	expect_success(side.recv_cq, 1);
	post_recv(&side, 3, 0, 8);
	expect_errno(ibv_post_recv(side.qp, &extra, &bad), ENOMEM);
	assert_int_equal(count_log_lines("slots of the receive queue"), 1);
}

static void a_refused_post_names_the_state(void)
{
	struct ibv_send_wr *bad;
	struct side side;

	open_in_init(&side, "warn");

	struct ibv_sge sge = side_sge(&side, 0, 8);
	struct ibv_send_wr wr = side_wr(&side, IBV_WR_SEND, 7, &sge, 0);

	expect_errno(ibv_post_send(side.qp, &wr, &bad), EINVAL);
	expect_log("qp %#x wr 7: ", side.qp->qp_num);
	assert_int_equal(count_log_lines("INIT"), 1);
}

static unsigned int lines_for_a_hundred_refusals(const char *level)
{
	struct side side;

	open_in_init(&side, level);
	for (int i = 0; i < 100; i++)
		modify_without_rnr_timer(&side);
	return count_log_lines("needs IBV_QP_MIN_RNR_TIMER");
}

static void warnings_are_rationed(void)
{
	assert_in_range(lines_for_a_hundred_refusals("warn"), 1, 20);
	expect_log("held back");
}

static void info_shows_every_refusal(void)
{
	assert_int_equal(lines_for_a_hundred_refusals("info"), 100);
}

static void quiet_shows_none(void)
{
	assert_int_equal(lines_for_a_hundred_refusals("quiet"), 0);
}

static void probing_is_explained_only_from_info_on(void)
{
	set_level(scenario_param() ? "info" : "warn");
	expect_refused(ibv_create_cq(open_device(), INT32_MAX, NULL, NULL, 0), EINVAL);
	assert_int_equal(count_log_lines("ibv_create_cq"), scenario_param());
}

static void a_remote_error_carries_the_remote_cause(int rank)
{
	struct side side;

	set_level("warn");
	side_open_connected(&side, &(struct side_options){ .size = 4096 });
	if (rank == RESPONDER)
		return;

	struct ibv_sge sge = side_sge(&side, 0, 16);
	struct ibv_send_wr wr = side_wr(&side, IBV_WR_RDMA_WRITE, 7, &sge, 4088);

	post_wr(&side, &wr);
	post_send(&side, IBV_WR_RDMA_WRITE, 8, 0, 8);
	expect_wc(side.send_cq, 7, IBV_WC_REM_ACCESS_ERR);
	expect_wc(side.send_cq, 8, IBV_WC_WR_FLUSH_ERR);
	expect_log("qp %#x wr 7: REM_ACCESS_ERR: WRITE ends 8 bytes past the 4096-byte region of "
		   "rkey %#x in pid %d",
		   side.qp->qp_num, side.remote.rkey, peer_pid(RESPONDER));
	assert_int_equal(count_log_lines(""), 1);
}

static void an_unreachable_peer_is_named(int rank)
{
	struct side side;

	set_level("warn");

	struct ibv_qp_attr attr = pair_prepare(&side, NULL);

	attr.timeout = HASTY_TIMEOUT;
	qp_advance(side.qp, &attr, rank == REQUESTER ? IBV_QPS_RTS : IBV_QPS_INIT);
	barrier();
	if (rank == RESPONDER)
		return;
	post_send(&side, IBV_WR_SEND, 7, 0, 8);
	expect_wc(side.send_cq, 7, IBV_WC_RETRY_EXC_ERR);
	expect_log("wr 7: RETRY_EXC_ERR: no ACK from qp %#x", side.remote.qp_num);
	if (over_shared_memory())
		assert_int_equal(count_log_lines("that QP is in INIT in pid"), 1);
}

static void a_cq_overrun_is_explained(void)
{
	struct side side;

	set_level("warn");
	side_open(&side, NULL);
	side.send_cq = must(ibv_create_cq(side.context, 2, NULL, NULL, 0));
	side_renew_qp(&side);
	side_loop(&side);
	for (int i = 0; i <= side.send_cq->cqe; i++)
		post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 8);
	expect_log("overrun: a completion arrived while all %d entries were unpolled; make the CQ",
		   side.send_cq->cqe);
}

static void a_long_rnr_stall_is_explained(void)
{
	struct side side;

	set_level("warn");
	side_open_looped(&side, NULL);
	post_send(&side, IBV_WR_SEND, 7, 0, 8);
	expect_log("wr 7: stalled by RNR NAKs");
	post_recv(&side, 1, 0, 8);
	expect_success(side.send_cq, 7);
}

static void *acknowledge_once_told(void *cq)
{
	expect_log("[unacked-events]");
	ibv_ack_cq_events(cq, 1);
	return NULL;
}

static void a_destroy_that_waits_says_why(void)
{
	struct ibv_cq *cq;
	struct side side;
	pthread_t thread;
	void *ignored;

	set_level("warn");
	side_open_looped(&side, &(struct side_options){ .channel = true });
	expect_ok(ibv_req_notify_cq(side.send_cq, 0));
	post_send(&side, IBV_WR_RDMA_WRITE, 1, 0, 8);
	assert_int_equal(ibv_get_cq_event(side.channel, &cq, &ignored), 0);
	expect_ok(ibv_destroy_qp(side.qp));
	expect_ok(pthread_create(&thread, NULL, acknowledge_once_told, cq));
	expect_ok(ibv_destroy_cq(cq));
	expect_ok(pthread_join(thread, NULL));
	assert_int_equal(count_log_lines("ibv_destroy_cq"), 1);
}

static void trace_shows_every_verb_and_completion(void)
{
	struct side side;

	set_level("trace");
	side_open_looped(&side, NULL);
	post_recv(&side, 6, 0, 64);
	post_send(&side, IBV_WR_SEND, 7, 0, 8);
	expect_success(side.send_cq, 7);
	expect_success(side.recv_cq, 6);
	expect_log("ibv_alloc_pd");
	expect_log("ibv_create_qp");
	expect_log("ibv_modify_qp");
	expect_log("ibv_post_recv: qp %#x wr 6", side.qp->qp_num);
	expect_log("ibv_post_send: qp %#x wr 7: SEND of 8 bytes", side.qp->qp_num);
	expect_log("qp %#x wr 6: completes", side.qp->qp_num);
	expect_log("qp %#x wr 7: completes", side.qp->qp_num);
}

static void garbage_is_explained_by_default_and_probing_is_not(void)
{
	struct ibv_gid_entry entry;
	struct ibv_port_attr port;
	struct side side;

	set_level("warn");
	side_open(&side, NULL);
	expect_ok(ibv_query_port(side.context, 1, &port));
	assert_int_equal(mprotect(side.buffer, 1, PROT_READ), 0);

	expect_errno(ibv_query_gid_ex(side.context, 1, (uint32_t)port.gid_tbl_len - 1, &entry, 0),
		     ENODATA);
	expect_errno(ibv_destroy_qp(NULL), EINVAL);
	expect_refused(ibv_create_cq(side.context, INT32_MAX, NULL, NULL, 0), EINVAL);
	expect_refused(ibv_reg_mr(side.pd, side.buffer, 1, FULL_ACCESS), EFAULT);
	assert_int_equal(count_log_lines(""), 0);

	assert_int_equal(ibv_query_gid(side.context, 1, -1, &entry.gid), -1);
	expect_log("ibv_query_gid: there is no GID index -1");
	expect_errno(ibv_query_port(side.context, 0, &port), EINVAL);
	expect_log("ibv_query_port: there is no port 0");
	expect_refused(ibv_create_cq(side.context, -1, NULL, NULL, 0), EINVAL);
	expect_log("ibv_create_cq: cqe is -1");
	expect_refused(ibv_reg_mr(side.pd, NULL, 1, 0), EFAULT);
	expect_log("is not mapped");
	expect_refused(ibv_reg_mr(side.pd, side.buffer, 1, 1 << 19), EINVAL);
	expect_log("access has unknown bits");
	expect_errno(ibv_dealloc_pd(&(struct ibv_pd){ side.context, 12345 }), ENOENT);
	expect_log("no PD with handle 12345");
	expect_errno(ibv_destroy_cq(NULL), EINVAL);
	expect_log("its object is NULL");
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SOLO(a_refused_modify_names_the_missing_attribute),
		SOLO(a_refused_post_names_the_state),
		SOLO(a_full_receive_queue_warns_only_before_its_first_message),
		SOLO(warnings_are_rationed),
		SOLO(info_shows_every_refusal),
		SOLO(quiet_shows_none),
		SOLO_WITH(probing_is_explained_only_from_info_on, false),
		SOLO_WITH(probing_is_explained_only_from_info_on, true),
		SCENARIO(a_remote_error_carries_the_remote_cause, 2),
		SCENARIO(an_unreachable_peer_is_named, 2),
		SOLO(a_cq_overrun_is_explained),
		SOLO(a_long_rnr_stall_is_explained),
		SOLO(a_destroy_that_waits_says_why),
		SOLO(trace_shows_every_verb_and_completion),
		SOLO(garbage_is_explained_by_default_and_probing_is_not),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
