/* Takes queue pairs through their states without the connection manager. */
#include "error.h"

#include <assert.h>
#include <endian.h>
#include <errno.h>
#include <netinet/in.h>
#include <softverbs/endpoint.h>
#include <string.h>
#include <sys/random.h>

#define ADDRESS_VERSION 1
#define PSN_MASK 0xffffff

static_assert(sizeof(struct sve_qp_address) == 40, "the address is a wire format");

#define INIT_CONNECTED (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define RTR_PATH (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RTR_RESPONDER (RTR_PATH | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RTS_REQUESTER                                                           \
	(IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | \
	 IBV_QP_MAX_QP_RD_ATOMIC)

/* The attributes that each type of QP needs, besides the state, to enter INIT, RTR and RTS. */
static const struct qp_kind {
	enum ibv_qp_type type;
	const char *name;
	int masks[3];
} kinds[] = {
	{ IBV_QPT_RC, "RC", { INIT_CONNECTED, RTR_RESPONDER, RTS_REQUESTER } },
	{ IBV_QPT_UC, "UC", { INIT_CONNECTED, RTR_PATH, IBV_QP_SQ_PSN } },
	{ IBV_QPT_UD, "UD", { IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN } },
	{ IBV_QPT_XRC_SEND, "XRC send", { INIT_CONNECTED, RTR_PATH, RTS_REQUESTER } },
	{ IBV_QPT_XRC_RECV,
	  "XRC receive",
	  { INIT_CONNECTED, RTR_RESPONDER, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT } },
};

static const char *state_name(enum ibv_qp_state state)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	return (size_t)state < sizeof(names) / sizeof(names[0]) ? names[state] : "an unknown state";
}

static uint8_t lower(int a, int b)
{
	return (uint8_t)(a < b ? a : b);
}

enum gid_rank {
	GID_EMPTY,
	GID_OTHER,
	GID_V2_LINK_LOCAL,
	GID_V2_IPV6,
	GID_V2_IPV4
};

static enum gid_rank rank_gid(const struct ibv_gid_entry *entry)
{
	struct in6_addr address;

	memcpy(&address, entry->gid.raw, sizeof(address));
	if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
		return GID_OTHER;
	if (IN6_IS_ADDR_V4MAPPED(&address))
		return GID_V2_IPV4;
	return IN6_IS_ADDR_LINKLOCAL(&address) ? GID_V2_LINK_LOCAL : GID_V2_IPV6;
}

/* Takes the best of the port's GIDs from first up to, but not including, end. */
static int choose_gid(struct sve_qp_config *config, struct ibv_context *device, int first, int end)
{
	enum gid_rank best = GID_EMPTY;

	for (int i = first; i < end && best != GID_V2_IPV4; i++) {
		struct ibv_gid_entry entry;
		int error = sv_verb_error(
			ibv_query_gid_ex(device, config->port, (uint32_t)i, &entry, 0));

		if (error == ENODATA)
			continue;
		if (error)
			return sv_fail_call(error, "ibv_query_gid_ex of index %d", i);
		if (rank_gid(&entry) > best) {
			best = rank_gid(&entry);
			config->gid = entry.gid;
			config->gid_index = (uint8_t)i;
		}
	}
	if (best == GID_EMPTY)
		return sv_fail(ENODATA, "port %u has no GID at index %d to %d", config->port, first,
			       end - 1);
	return 0;
}

static int query_port(struct sve_qp_config *config, struct ibv_context *device, int gid_index)
{
	struct ibv_port_attr port;
	int result = ibv_query_port(device, config->port, &port);

	if (result)
		return sv_fail_call(sv_verb_error(result), "ibv_query_port of port %u on %s",
				    config->port, ibv_get_device_name(device->device));
	config->lid = port.lid;
	config->path_mtu = port.active_mtu;
	config->global = port.link_layer == IBV_LINK_LAYER_ETHERNET ||
			 (port.flags & IBV_QPF_GRH_REQUIRED) || gid_index != SVE_ANY_GID;

	/* An address vector has eight bits for the index. */
	const int gid_count = port.gid_tbl_len > UINT8_MAX ? UINT8_MAX + 1 : port.gid_tbl_len;

	if (gid_index == SVE_ANY_GID)
		return choose_gid(config, device, 0, gid_count);
	if (gid_index < 0 || gid_index >= gid_count)
		return sv_fail(EINVAL, "the GID index is %d, not 0 to %d or SVE_ANY_GID", gid_index,
			       gid_count - 1);
	return choose_gid(config, device, gid_index, gid_index + 1);
}

int sve_qp_config_init(struct sve_qp_config *config, struct ibv_context *device, uint8_t port,
		       int gid_index)
{
	struct ibv_device_attr limits;
	uint32_t random;
	int result = ibv_query_device(device, &limits);

	if (result)
		return sv_fail_call(sv_verb_error(result), "ibv_query_device");
	if (getrandom(&random, sizeof(random), 0) < 0)
		return sv_fail_call(errno, "getrandom");

	*config = (struct sve_qp_config){
		.port = port,
		.access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.psn = random & PSN_MASK,
		.qkey = 0x11111111,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
		.min_rnr_timer = 12,
		.max_rd_atomic = lower(limits.max_qp_init_rd_atom, UINT8_MAX),
		.max_dest_rd_atomic = lower(limits.max_qp_rd_atom, UINT8_MAX),
		.hop_limit = 64,
	};
	if (limits.atomic_cap != IBV_ATOMIC_NONE)
		config->access |= IBV_ACCESS_REMOTE_ATOMIC;
	return query_port(config, device, gid_index);
}

struct sve_qp_address sve_qp_get_address(const struct ibv_qp *qp,
					 const struct sve_qp_config *config)
{
	struct sve_qp_address address = {
		.version = ADDRESS_VERSION,
		.path_mtu = (uint8_t)config->path_mtu,
		.max_dest_rd_atomic = config->max_dest_rd_atomic,
		.lid = htobe16(config->lid),
		.qp_num = htobe32(qp->qp_num),
		.psn = htobe32(config->psn),
		.qkey = htobe32(config->qkey),
		.srq_num = htobe32(config->srq_num),
	};

	memcpy(address.gid, config->gid.raw, sizeof(address.gid));
	return address;
}

static int check_peer(const struct sve_qp_address *peer)
{
	if (!peer)
		return sv_fail(EINVAL, "the peer's address is NULL");
	if (peer->version != ADDRESS_VERSION || peer->path_mtu < IBV_MTU_256 ||
	    peer->path_mtu > IBV_MTU_4096 || be32toh(peer->qp_num) > PSN_MASK)
		return sv_fail(EINVAL, "the peer's address did not come from sve_qp_get_address");
	return 0;
}

static struct ibv_ah_attr path_to(const struct sve_qp_address *peer,
				  const struct sve_qp_config *config)
{
	struct ibv_ah_attr path = {
		.grh = { .sgid_index = config->gid_index,
			 .hop_limit = config->hop_limit,
			 .traffic_class = config->traffic_class },
		.dlid = be16toh(peer->lid),
		.sl = config->sl,
		.is_global = config->global,
		.port_num = config->port,
	};

	memcpy(path.grh.dgid.raw, peer->gid, sizeof(peer->gid));
	return path;
}

/* Every attribute for every step; the masks pick from them. */
static struct ibv_qp_attr attributes(enum ibv_qp_type type, const struct sve_qp_config *config,
				     const struct sve_qp_address *peer)
{
	struct ibv_qp_attr attr = {
		.qkey = config->qkey,
		.sq_psn = config->psn,
		.qp_access_flags = config->access,
		.pkey_index = config->pkey_index,
		.max_dest_rd_atomic = config->max_dest_rd_atomic,
		.min_rnr_timer = config->min_rnr_timer,
		.port_num = config->port,
		.timeout = config->timeout,
		.retry_cnt = config->retry_cnt,
		.rnr_retry = config->rnr_retry,
	};

	if (type == IBV_QPT_UC)
		attr.qp_access_flags &=
			~(unsigned int)(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC);
	if (peer) {
		attr.ah_attr = path_to(peer, config);
		attr.path_mtu = (enum ibv_mtu)lower((int)config->path_mtu, peer->path_mtu);
		attr.dest_qp_num = be32toh(peer->qp_num);
		attr.rq_psn = be32toh(peer->psn);
		attr.max_rd_atomic = lower(config->max_rd_atomic, peer->max_dest_rd_atomic);
	}
	return attr;
}

static const struct qp_kind *kind_of(const struct ibv_qp *qp)
{
	for (size_t i = 0; i < sizeof(kinds) / sizeof(kinds[0]); i++) {
		if (kinds[i].type == qp->qp_type)
			return &kinds[i];
	}
	sv_fail(EOPNOTSUPP, "QP type %d is not RC, UC, UD or XRC", (int)qp->qp_type);
	return NULL;
}

/* qp->state knows nothing of errors, nor of what another process did to a shared QP. */
static int query_state(struct ibv_qp *qp, enum ibv_qp_state *state)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr = { 0 };
	int result = ibv_query_qp(qp, &attr, IBV_QP_STATE, &init);

	*state = attr.qp_state;
	return result ? sv_fail_call(sv_verb_error(result), "ibv_query_qp") : 0;
}

static int advance(struct ibv_qp *qp, enum ibv_qp_state target, const struct sve_qp_config *config,
		   const struct sve_qp_address *peer)
{
	const struct qp_kind *kind = kind_of(qp);
	const bool needs_peer = target != IBV_QPS_INIT && qp->qp_type != IBV_QPT_UD;
	enum ibv_qp_state state;

	if (!kind ||
	    sv_check_reserved(config->reserved, sizeof(config->reserved), "sve_qp_config") ||
	    (needs_peer && check_peer(peer)) || query_state(qp, &state))
		return -1;
	if (state >= target)
		return sv_fail(EINVAL, "%s QP %#x is in %s, and must be reset before going to %s",
			       kind->name, qp->qp_num, state_name(state), state_name(target));

	struct ibv_qp_attr attr = attributes(qp->qp_type, config, needs_peer ? peer : NULL);

	for (; state < target; state = attr.qp_state) {
		attr.qp_state = (enum ibv_qp_state)(state + 1);

		int result = ibv_modify_qp(qp, &attr, IBV_QP_STATE | kind->masks[state]);

		if (result)
			return sv_fail_call(sv_verb_error(result),
					    "ibv_modify_qp of %s QP %#x from %s to %s", kind->name,
					    qp->qp_num, state_name(state),
					    state_name(attr.qp_state));
	}
	return 0;
}

int sve_qp_to_init(struct ibv_qp *qp, const struct sve_qp_config *config)
{
	return advance(qp, IBV_QPS_INIT, config, NULL);
}

int sve_qp_to_rtr(struct ibv_qp *qp, const struct sve_qp_config *config,
		  const struct sve_qp_address *peer)
{
	return advance(qp, IBV_QPS_RTR, config, peer);
}

int sve_qp_to_rts(struct ibv_qp *qp, const struct sve_qp_config *config,
		  const struct sve_qp_address *peer)
{
	return advance(qp, IBV_QPS_RTS, config, peer);
}

struct ibv_ah *sve_qp_create_ah(struct ibv_pd *pd, const struct sve_qp_config *config,
				const struct sve_qp_address *peer)
{
	if (check_peer(peer))
		return NULL;

	struct ibv_ah_attr path = path_to(peer, config);
	struct ibv_ah *ah = ibv_create_ah(pd, &path);

	if (!ah)
		sv_fail_call(errno, "ibv_create_ah");
	return ah;
}
