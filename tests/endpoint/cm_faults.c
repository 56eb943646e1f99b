/*
 * Does for librdmacm's calls what `--fault call:` does for verbs. Linked into a program, it makes
 * call number $FAIL_NTH of the function $FAIL_CALL fail with ENOMEM, and says so on stderr.
 */
#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static bool must_fail(const char *name)
{
	static long calls;
	const char *chosen = getenv("FAIL_CALL");
	const char *nth = getenv("FAIL_NTH");

	if (!chosen || !nth || strcmp(chosen, name) != 0 || ++calls != strtol(nth, NULL, 10))
		return false;
	warnx("%s: fails with ENOMEM", name);
	errno = ENOMEM;
	return true;
}

#define PASS_ON(name, ...) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))(__VA_ARGS__)
#define UNLESS_FAILING(name, ...) (must_fail(#name) ? -1 : PASS_ON(name, __VA_ARGS__))

struct rdma_event_channel *rdma_create_event_channel(void)
{
	return must_fail(__func__) ? NULL : PASS_ON(rdma_create_event_channel, );
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
		   enum rdma_port_space ps)
{
	return UNLESS_FAILING(rdma_create_id, channel, id, context, ps);
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
	return UNLESS_FAILING(rdma_bind_addr, id, addr);
}

int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	return UNLESS_FAILING(rdma_listen, id, backlog);
}

int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr,
		      int timeout_ms)
{
	return UNLESS_FAILING(rdma_resolve_addr, id, src_addr, dst_addr, timeout_ms);
}

int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms)
{
	return UNLESS_FAILING(rdma_resolve_route, id, timeout_ms);
}

int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	return UNLESS_FAILING(rdma_create_qp, id, pd, qp_init_attr);
}

int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	return UNLESS_FAILING(rdma_connect, id, conn_param);
}

int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	return UNLESS_FAILING(rdma_accept, id, conn_param);
}

int rdma_disconnect(struct rdma_cm_id *id)
{
	return UNLESS_FAILING(rdma_disconnect, id);
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	return UNLESS_FAILING(rdma_get_cm_event, channel, event);
}
