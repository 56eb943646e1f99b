/* The kernel's interface to librdmacm, with the parts that its header lacks or gained lately. */
#ifndef SV_UCMA_ABI_H
#define SV_UCMA_ABI_H

#include <assert.h>
#include <netinet/in.h>
#include <stdint.h>

#include <rdma/rdma_user_cm.h>

/* The values of enum rdma_cm_event_type, whose header clashes with the kernel's. */
enum sv_ucma_event_type {
	SV_UCMA_ADDR_RESOLVED = 0,
	SV_UCMA_ADDR_ERROR = 1,
	SV_UCMA_ROUTE_RESOLVED = 2,
	SV_UCMA_CONNECT_REQUEST = 4,
	SV_UCMA_CONNECT_RESPONSE = 5,
	SV_UCMA_UNREACHABLE = 7,
	SV_UCMA_REJECTED = 8,
	SV_UCMA_ESTABLISHED = 9,
	SV_UCMA_DISCONNECTED = 10,
	SV_UCMA_DEVICE_REMOVAL = 11,
	SV_UCMA_MULTICAST_JOIN = 12,
	SV_UCMA_ADDR_CHANGE = 14,
	SV_UCMA_TIMEWAIT_EXIT = 15,
	SV_UCMA_USER = 18,
	SV_UCMA_INTERNAL = 19,
};

enum {
	SV_UCMA_CMD_RESOLVE_IB_SERVICE = RDMA_USER_CM_CMD_JOIN_MCAST + 1,
	SV_UCMA_CMD_WRITE_CM_EVENT,
};

/* The Q_Key of UD ids and of the groups that they join. */
#define SV_UCMA_QKEY 0x01234567U

struct sv_ucma_write_event {
	uint32_t id;
	uint32_t reserved;
	uint32_t event;
	uint32_t status;
	uint64_t argument;
};

static_assert(sizeof(struct sv_ucma_write_event) == 24, "the start of rdma_ucm_write_cm_event");
static_assert(sizeof(struct rdma_ucm_event_resp) == 336, "the kernel's ABI, with ECE");

/* Commands carry the program's pointers as 64-bit numbers. */
static inline void *sv_ucma_pointer(uint64_t address)
{
	return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* What follows the header of a command. */
union sv_ucma_arguments {
	struct rdma_ucm_create_id create_id;
	struct rdma_ucm_destroy_id destroy_id;
	struct rdma_ucm_bind_ip bind_ip;
	struct rdma_ucm_bind bind;
	struct rdma_ucm_resolve_ip resolve_ip;
	struct rdma_ucm_resolve_addr resolve_addr;
	struct rdma_ucm_resolve_route resolve_route;
	struct rdma_ucm_query query;
	struct rdma_ucm_connect connect;
	struct rdma_ucm_listen listen;
	struct rdma_ucm_accept accept;
	struct rdma_ucm_reject reject;
	struct rdma_ucm_disconnect disconnect;
	struct rdma_ucm_init_qp_attr init_qp_attr;
	struct rdma_ucm_get_event get_event;
	struct rdma_ucm_set_option set_option;
	struct rdma_ucm_notify notify;
	struct rdma_ucm_join_ip_mcast join_ip;
	struct rdma_ucm_join_mcast join;
	struct rdma_ucm_migrate_id migrate_id;
	struct sv_ucma_write_event write_event;
};

/* A struct rdma_ucm_query_path_resp with room for one path. */
struct sv_ucma_path_response {
	uint32_t count;
	uint32_t reserved;
	struct ib_path_rec_data path;
};

union sv_ucma_response {
	uint32_t handle;
	uint32_t events_reported;
	struct rdma_ucm_query_route_resp route;
	struct rdma_ucm_query_addr_resp address;
	struct sv_ucma_path_response path;
	struct ib_uverbs_qp_attr qp_attr;
	struct rdma_ucm_event_resp event;
};

#endif
