/* The findings about races, settings and buffers that the device owns, each beside its correct use.
 */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "support/pair.h"

enum {
	PAGES = 65536,
	SMALL_STACK = 128 * 1024 /* The least that aarch64 allows. */
};

#define BOTH_WAYS(function) SOLO_WITH(function, true), SOLO_WITH(function, false)

static bool is_wrong(void)
{
	return scenario_param();
}

static void open_two(struct side *a, struct side *b)
{
	assert_int_equal(setenv("SOFTVERBS_CHECK", "1", 1), 0);
	side_open(a, NULL);
	side_open(b, &(struct side_options){ .channel = true });
	a->remote = b->local;
	b->remote = a->local;
}

static void open_joined(struct side *a, struct side *b)
{
	open_two(a, b);
	side_join(a, b);
}

static void connect_as(const struct side *side, struct ibv_qp_attr attr)
{
	qp_advance(side->qp, &attr, IBV_QPS_RTS);
}

/* Ends the peer without the exit status that a finding would give it. */
static _Noreturn void expect_verdict(const char *finding)
{
	if (is_wrong())
		expect_log("[%s]", finding);
	assert_int_equal(count_log_lines("check: "), is_wrong());
	peer_vanish();
}

static void write_from(const struct side *side, const void *data, const struct ibv_mr *mr)
{
	struct ibv_sge sge = { (uintptr_t)data, 64, mr->lkey };
	struct ibv_send_wr wr = side_wr(side, IBV_WR_RDMA_WRITE, 1, &sge, 0);

	post_wr(side, &wr);
	expect_success(side->send_cq, 1);
}

static void discarded_pages_are_found_when_used(void)
{
	struct side a, b;
	uint8_t *pages = map_pages(PAGES);

	open_joined(&a, &b);

	struct ibv_mr *mr = must(ibv_reg_mr(a.pd, pages, PAGES, FULL_ACCESS));

	write_from(&a, pages, mr);
	assert_int_equal(madvise(pages, PAGES, MADV_DONTNEED), 0);
	if (!is_wrong()) {
		expect_ok(ibv_dereg_mr(mr));
		mr = must(ibv_reg_mr(a.pd, pages, PAGES, FULL_ACCESS));
	}
	fill_bytes(pages, PAGES, 7);
	write_from(&a, pages, mr);
	expect_verdict("stale-region");
}

static void replaced_pages_are_found_when_a_peer_uses_them(void)
{
	struct side a, b;

	open_joined(&a, &b);
	if (is_wrong())
		assert_ptr_equal(mmap(b.buffer, b.options.size, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
				 b.buffer);
	fill_bytes(b.buffer, b.options.size, 7);
	write_from(&a, a.buffer, a.mr);
	expect_verdict("stale-region");
}

static void a_store_to_a_posted_receive_is_found(void)
{
	struct side a, b;

	open_joined(&a, &b);
	post_recv(&b, 1, 0, 64);
	store_word(b.buffer + (is_wrong() ? 8 : 64), 5);
	post_send(&a, IBV_WR_SEND, 2, 0, 64);
	expect_success(b.recv_cq, 1);
	expect_verdict("destination-changed");
}

static void a_datagram_to_itself_frees_its_buffer_once_received(void)
{
	struct side side;

	assert_int_equal(setenv("SOFTVERBS_CHECK", "1", 1), 0);
	side_open_looped(&side, &(struct side_options){ .type = IBV_QPT_UD });
	post_recv(&side, 1, 4096, 128);
	post_send(&side, IBV_WR_SEND, 2, 0, 64);
	if (!is_wrong())
		expect_success(side.recv_cq, 1);
	store_word(side.buffer, 5);
	expect_success(side.send_cq, 2);
	expect_verdict("buffer-changed");
}

static void a_shared_receive_buffer_is_found(void)
{
	struct side a, b;

	open_joined(&a, &b);
	post_recv(&b, 1, 0, 64);
	post_recv(&b, 2, is_wrong() ? 0 : 64, 64);
	fill_pattern(a.buffer, 128, 1);
	post_send(&a, IBV_WR_SEND, 1, 0, 64);
	post_send(&a, IBV_WR_SEND, 2, 64, 64);
	expect_success(a.send_cq, 1);
	expect_success(a.send_cq, 2);
	expect_success(b.recv_cq, 1);
	expect_success(b.recv_cq, 2);
	expect_verdict("message-overwritten");
}

static void *share_a_receive_buffer(void *unused)
{
	a_shared_receive_buffer_is_found();
	return unused;
}

static void a_finding_needs_little_of_its_callers_stack(void)
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	expect_ok(pthread_attr_setstacksize(&attributes, SMALL_STACK));
	expect_ok(pthread_attr_setguardsize(&attributes, 8 * (size_t)SMALL_STACK));
	expect_ok(pthread_create(&thread, &attributes, share_a_receive_buffer, NULL));
	pthread_join(thread, NULL);
	fail_msg("the thread came back without a verdict");
}

static void a_missing_fence_is_found(void)
{
	struct side a, b;

	open_joined(&a, &b);

	struct ibv_sge sge = side_sge(&a, 4096, 64);
	struct ibv_send_wr wr = side_wr(&a, IBV_WR_RDMA_WRITE, 2, &sge, 0);

	wr.send_flags |= is_wrong() ? 0 : IBV_SEND_FENCE;
	post_send(&a, IBV_WR_RDMA_READ, 1, 0, 64);
	post_wr(&a, &wr);
	expect_success(a.send_cq, 1);
	expect_success(a.send_cq, 2);
	expect_verdict("missing-fence");
}

static void a_packet_before_rtr_is_found(void)
{
	struct side a, b;

	open_two(&a, &b);

	struct ibv_qp_attr attr = side_attr(&b);

	connect_as(&a, side_attr(&a));
	qp_advance(b.qp, &attr, is_wrong() ? IBV_QPS_INIT : IBV_QPS_RTR);
	post_send(&a, IBV_WR_RDMA_WRITE, 1, 0, 64);
	sleep_ms(QUIET_MS);
	connect_as(&b, attr);
	expect_success(a.send_cq, 1);
	expect_verdict("early-packet");
}

static void a_send_before_the_first_receive_is_found(void)
{
	struct side a, b;

	open_joined(&a, &b);
	if (!is_wrong())
		post_recv(&b, 1, 0, 64);
	post_send(&a, IBV_WR_SEND, 1, 0, 64);
	if (!is_wrong())
		expect_success(b.recv_cq, 1);
	expect_verdict("late-receive");
}

static void read_between(struct side *a, struct side *b, struct ibv_qp_attr theirs)
{
	connect_as(a, side_attr(a));
	connect_as(b, theirs);
	post_send(a, IBV_WR_RDMA_READ, 1, 0, 64);
	expect_success(a->send_cq, 1);
}

static void unequal_read_depths_are_found(void)
{
	struct side a, b;

	open_two(&a, &b);

	struct ibv_qp_attr attr = side_attr(&b);

	attr.max_dest_rd_atomic = is_wrong() ? 1 : side_attr(&a).max_rd_atomic;
	read_between(&a, &b, attr);
	expect_verdict("read-depth-disagrees");
}

static void unequal_mtus_are_found(void)
{
	struct side a, b;

	open_two(&a, &b);

	struct ibv_qp_attr attr = side_attr(&b);

	attr.path_mtu = is_wrong() ? IBV_MTU_512 : side_attr(&a).path_mtu;
	read_between(&a, &b, attr);
	expect_verdict("mtu-disagrees");
}

static void sleeping_through_a_completion_is_found(void)
{
	struct side a, b;
	struct ibv_wc wc;

	open_joined(&a, &b);
	post_recv(&b, 1, 0, 64);
	assert_int_equal(ibv_poll_cq(b.recv_cq, 1, &wc), 0);
	post_send(&a, IBV_WR_SEND, 1, 0, 64);
	expect_success(a.send_cq, 1);
	expect_ok(ibv_req_notify_cq(b.recv_cq, 0));
	if (!is_wrong())
		expect_success(b.recv_cq, 1);
	expect_verdict("lost-wakeup");
}

static void a_destroyed_qp_is_found_when_used(void)
{
	struct side a, b;
	struct ibv_send_wr *bad_send;
	struct ibv_recv_wr *bad_receive;

	open_joined(&a, &b);

	struct ibv_sge sge = side_sge(&a, 0, 64);
	struct ibv_send_wr wr = side_wr(&a, IBV_WR_RDMA_WRITE, 1, &sge, 0);

	expect_ok(ibv_destroy_qp(a.qp));
	assert_int_equal(ibv_post_send(a.qp, &wr, &bad_send), EINVAL);
	assert_int_equal(ibv_post_recv(a.qp, &(struct ibv_recv_wr){ 0 }, &bad_receive), EINVAL);
	assert_int_not_equal(ibv_destroy_qp(a.qp), 0);
	expect_log("the QP has been destroyed");
	peer_vanish();
}

static void other_destroyed_objects_are_found_when_used(void)
{
	struct side a, b;
	struct ibv_recv_wr *bad;
	struct ibv_wc wc;

	open_two(&a, &b);

	struct ibv_cq *cq = must(ibv_create_cq(a.context, 1, NULL, NULL, 0));
	struct ibv_srq *srq =
		must(ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){ .attr = { 1, 1, 0 } }));

	expect_ok(ibv_destroy_cq(cq));
	expect_ok(ibv_destroy_srq(srq));
	assert_true(ibv_poll_cq(cq, 1, &wc) < 0);
	assert_int_equal(ibv_req_notify_cq(cq, 0), EINVAL);
	assert_int_equal(ibv_post_srq_recv(srq, &(struct ibv_recv_wr){ 0 }, &bad), EINVAL);
	expect_log("the CQ has been destroyed");
	expect_log("the SRQ has been destroyed");
	peer_vanish();
}

static void *wait_for_event(void *channel)
{
	struct ibv_cq *cq;
	void *context;

	ibv_get_cq_event(channel, &cq, &context);
	return NULL;
}

static void a_wait_for_an_event_that_is_not_due_is_explained(void)
{
	struct side a, b;
	pthread_t thread;

	open_joined(&a, &b);
	post_recv(&b, 1, 0, 64);
	post_send(&a, IBV_WR_SEND, 1, 0, 64);
	expect_success(a.send_cq, 1);
	if (scenario_param())
		expect_ok(ibv_req_notify_cq(b.recv_cq, 0));
	expect_ok(pthread_create(&thread, NULL, wait_for_event, b.recv_cq->channel));
	expect_log("%s", scenario_param() ? "before it was armed" : "it is not armed");
	peer_vanish();
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		BOTH_WAYS(discarded_pages_are_found_when_used),
		BOTH_WAYS(replaced_pages_are_found_when_a_peer_uses_them),
		BOTH_WAYS(a_store_to_a_posted_receive_is_found),
		BOTH_WAYS(a_datagram_to_itself_frees_its_buffer_once_received),
		BOTH_WAYS(a_shared_receive_buffer_is_found),
		SOLO_WITH(a_finding_needs_little_of_its_callers_stack, true),
		BOTH_WAYS(a_missing_fence_is_found),
		BOTH_WAYS(a_packet_before_rtr_is_found),
		BOTH_WAYS(a_send_before_the_first_receive_is_found),
		BOTH_WAYS(unequal_read_depths_are_found),
		BOTH_WAYS(unequal_mtus_are_found),
		BOTH_WAYS(sleeping_through_a_completion_is_found),
		SOLO_WITH(a_wait_for_an_event_that_is_not_due_is_explained, true),
		SOLO_WITH(a_wait_for_an_event_that_is_not_due_is_explained, false),
		SOLO(a_destroyed_qp_is_found_when_used),
		SOLO(other_destroyed_objects_are_found_when_used),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
