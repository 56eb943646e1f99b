#include "cm/ids.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

struct sockaddr *fill_address(struct sockaddr_storage *storage, const char *host, uint16_t port)
{
	struct sockaddr_in *in = (struct sockaddr_in *)storage;
	struct sockaddr_in6 *in6 = (struct sockaddr_in6 *)storage;

	if (strchr(host, ':')) {
		*in6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(port) };
		assert_int_equal(inet_pton(AF_INET6, host, &in6->sin6_addr), 1);
	} else {
		*in = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(port) };
		assert_int_equal(inet_pton(AF_INET, host, &in->sin_addr), 1);
	}
	return (struct sockaddr *)storage;
}

void expect_address(const struct sockaddr *actual, const char *host, uint16_t port)
{
	assert_memory_equal(actual, address(host, port),
			    strchr(host, ':') ? sizeof(struct sockaddr_in6)
					      : sizeof(struct sockaddr_in));
}

static void destroy_channel(void *channel)
{
	rdma_destroy_event_channel(channel);
}

struct rdma_event_channel *new_channel(void)
{
	struct rdma_event_channel *channel = must(rdma_create_event_channel());

	peer_defer(destroy_channel, channel);
	return channel;
}

void drop_channel(struct rdma_event_channel *channel)
{
	peer_cancel_deferred(channel);
	destroy_channel(channel);
}

void make_nonblocking(int fd)
{
	assert_int_equal(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK), 0);
}

struct ibv_mr *mr_of(const struct rdma_cm_id *id)
{
	return id->context;
}

static void destroy_id(void *argument)
{
	struct rdma_cm_id *id = argument;
	struct ibv_mr *mr = mr_of(id);

	if (id->qp)
		rdma_destroy_qp(id);
	if (id->srq)
		rdma_destroy_srq(id);
	if (mr) {
		void *buffer = mr->addr;

		expect_ok(ibv_dereg_mr(mr));
		free(buffer);
	}
	expect_cm_ok(rdma_destroy_id(id));
}

struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space)
{
	struct rdma_cm_id *id = NULL;

	expect_cm_ok(rdma_create_id(channel, &id, NULL, space));
	peer_defer(destroy_id, id);
	return must(id);
}

void drop_id(struct rdma_cm_id *id)
{
	peer_cancel_deferred(id);
	destroy_id(id);
}

void set_flag(struct rdma_cm_id *id, int option, int value)
{
	expect_cm_ok(rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof(value)));
}

static struct event next_event(struct rdma_event_channel *channel)
{
	struct rdma_cm_event *event = NULL;

	expect_cm_ok(rdma_get_cm_event(channel, &event));

	struct event copy = { .cm = *must(event) };

	if (copy.cm.param.conn.private_data_len)
		memcpy(copy.data, copy.cm.param.conn.private_data,
		       copy.cm.param.conn.private_data_len);
	if (copy.cm.event == RDMA_CM_EVENT_CONNECT_REQUEST)
		peer_defer(destroy_id, copy.cm.id);
	rdma_ack_cm_event(event);
	return copy;
}

struct event expect_cm_event_at(struct rdma_event_channel *channel, enum rdma_cm_event_type type,
				const char *file, int line)
{
	for (;;) {
		if (!becomes_readable(channel->fd, PATIENCE_MS))
			peer_fail_at(file, line, "%s did not come", rdma_event_str(type));

		struct event event = next_event(channel);

		if (event.cm.event == type)
			return event;
		if (event.cm.event != RDMA_CM_EVENT_TIMEWAIT_EXIT)
			peer_fail_at(file, line, "%s came with status %d, instead of %s",
				     rdma_event_str(event.cm.event), event.cm.status,
				     rdma_event_str(type));
	}
}

void expect_no_cm_event(struct rdma_event_channel *channel)
{
	while (becomes_readable(channel->fd, QUIET_MS))
		assert_int_equal(next_event(channel).cm.event, RDMA_CM_EVENT_TIMEWAIT_EXIT);
}

struct rdma_cm_id *next_request(struct rdma_event_channel *channel)
{
	return expect_cm_event(channel, CONNECT_REQUEST).cm.id;
}

struct rdma_cm_id *listen_on(enum rdma_port_space space, const char *host, uint16_t port)
{
	struct rdma_cm_id *id = new_id(new_channel(), space);

	expect_cm_ok(rdma_bind_addr(id, address(host, port)));
	expect_cm_ok(rdma_listen(id, 0));
	return id;
}

void resolve(struct rdma_cm_id *id, const char *host, uint16_t port)
{
	expect_cm_ok(rdma_resolve_addr(id, NULL, address(host, port), RESOLVE_TIMEOUT_MS));
	expect_cm_event(id->channel, ADDR_RESOLVED);
	expect_cm_ok(rdma_resolve_route(id, RESOLVE_TIMEOUT_MS));
	expect_cm_event(id->channel, ROUTE_RESOLVED);
}

struct rdma_cm_id *route_to(enum rdma_port_space space, const char *host, uint16_t port)
{
	struct rdma_cm_id *id = new_id(new_channel(), space);

	resolve(id, host, port);
	return id;
}

struct rdma_cm_id *add_qp(struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr attr = {
		.qp_type = id->qp_type,
		.cap = { .max_send_wr = 8, .max_recv_wr = 8, .max_send_sge = 1, .max_recv_sge = 1 },
		.sq_sig_all = 1,
	};

	expect_cm_ok(rdma_create_qp(id, NULL, &attr));
	id->context = must(ibv_reg_mr(id->pd, must(calloc(1, BUFFER_SIZE)), BUFFER_SIZE,
				      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
					      IBV_ACCESS_REMOTE_WRITE));
	return id;
}

struct ibv_qp_attr query_qp(const struct rdma_cm_id *id)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	expect_ok(ibv_query_qp(id->qp, &attr, ~0, &init));
	return attr;
}

struct rdma_cm_id *establish(const char *host, struct rdma_conn_param *param)
{
	struct rdma_cm_id *id;

	if (peer_rank() == SERVER) {
		struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, host, PORT);

		peer_send_value(CLIENT, PORT);
		id = add_qp(next_request(listener->channel));
		expect_cm_ok(rdma_accept(id, param));
	} else {
		id = add_qp(route_to(RDMA_PS_TCP, host, (uint16_t)peer_receive_value(SERVER)));
		expect_cm_ok(rdma_connect(id, param));
	}
	expect_cm_event(id->channel, ESTABLISHED);
	return id;
}

void pass_message(struct rdma_cm_id *id)
{
	struct ibv_mr *mr = mr_of(id);

	if (peer_rank() == SERVER) {
		expect_cm_ok(rdma_post_recv(id, NULL, mr->addr, BUFFER_SIZE, mr));
		peer_send_value(CLIENT, 1);
		assert_int_equal(expect_success(id->recv_cq, 0).byte_len, BUFFER_SIZE);
		expect_pattern(mr->addr, BUFFER_SIZE, 1);
	} else {
		fill_pattern(mr->addr, BUFFER_SIZE, peer_receive_value(SERVER));
		expect_cm_ok(rdma_post_send(id, NULL, mr->addr, BUFFER_SIZE, mr, 0));
		expect_success(id->send_cq, 0);
	}
}
