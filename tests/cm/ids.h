/* Short ways to make ids, await their events and connect two peers. All is freed at the end. */
#ifndef TESTS_CM_IDS_H
#define TESTS_CM_IDS_H

#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include "support/expect.h"

enum {
	SERVER,
	CLIENT
};

#define PORT 7471
#define LOCALHOST "127.0.0.1"
#define RESOLVE_TIMEOUT_MS 2000
#define BUFFER_SIZE 4096

/* A librdmacm call must return 0, or -1 with this errno. */
#define expect_cm_ok(call) expect_ok((call) ? errno : 0)
#define expect_cm_errno(call, error) expect_errno((call) == -1 ? errno : 0, error)

/* Lasts until the end of the enclosing block. */
#define address(host, port) fill_address(&(struct sockaddr_storage){ 0 }, host, port)
struct sockaddr *fill_address(struct sockaddr_storage *storage, const char *host, uint16_t port);
void expect_address(const struct sockaddr *actual, const char *host, uint16_t port);

struct rdma_event_channel *new_channel(void);
void drop_channel(struct rdma_event_channel *channel);
void make_nonblocking(int fd);

struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space);
/* Also destroys what add_qp() made. */
void drop_id(struct rdma_cm_id *id);
void set_flag(struct rdma_cm_id *id, int option, int value);

/* An event that has been acknowledged. */
struct event {
	struct rdma_cm_event cm;
	uint8_t data[256];
};

/* The next event, which must be of this type. Unwanted TIMEWAIT_EXITs are passed over. */
#define expect_cm_event(channel, type) \
	expect_cm_event_at(channel, RDMA_CM_EVENT_##type, __FILE__, __LINE__)
struct event expect_cm_event_at(struct rdma_event_channel *channel, enum rdma_cm_event_type type,
				const char *file, int line);
void expect_no_cm_event(struct rdma_event_channel *channel);
/* The id of the next connect request. */
struct rdma_cm_id *next_request(struct rdma_event_channel *channel);

/* These two make a channel of their own. */
struct rdma_cm_id *listen_on(enum rdma_port_space space, const char *host, uint16_t port);
struct rdma_cm_id *route_to(enum rdma_port_space space, const char *host, uint16_t port);
void resolve(struct rdma_cm_id *id, const char *host, uint16_t port);

/* Gives the id a QP of its type, and a registered buffer. */
struct rdma_cm_id *add_qp(struct rdma_cm_id *id);
struct ibv_mr *mr_of(const struct rdma_cm_id *id);
struct ibv_qp_attr query_qp(const struct rdma_cm_id *id);

/* Called by SERVER and CLIENT, each with its own parameters or NULL. Returns the connected id. */
struct rdma_cm_id *establish(const char *host, struct rdma_conn_param *param);
/* Called by both: the client sends, and the server checks what it receives. */
void pass_message(struct rdma_cm_id *id);

#endif
