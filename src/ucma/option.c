#include "ucma/option.h"

#include <infiniband/sa.h>

#include "base/guard.h"
#include "ucma/resolve.h"

enum {
	MAX_TIMEOUT = 31,
	MAX_PATHS = 6,
	/* The selector in the top two bits of a path record's field is left out. */
	VALUE_MASK = 0x3f,
};

union value {
	uint8_t byte;
	int flag;
	struct ibv_path_data paths[MAX_PATHS];
};

static int set_tos(struct sv_ucma_id *id, const union value *value)
{
	id->route.traffic_class = value->byte;
	return 0;
}

static int set_reuse(struct sv_ucma_id *id, const union value *value)
{
	if (id->state != SV_ID_IDLE && (!value->flag || id->state == SV_ID_LISTENING))
		return sv_ucma_refuse_state(id, "unbound");
	if (id->binding.scope_name.inode)
		return sv_ucma_rebind(id, value->flag, id->binding.family_only);
	id->binding.shared = value->flag;
	return 0;
}

static int set_family_only(struct sv_ucma_id *id, const union value *value)
{
	if (id->state == SV_ID_BOUND)
		return sv_ucma_rebind(id, id->binding.shared, value->flag);
	if (id->state != SV_ID_IDLE)
		return sv_ucma_refuse_state(id, "new or bound");
	id->binding.family_only = value->flag;
	return 0;
}

static int set_ack_timeout(struct sv_ucma_id *id, const union value *value)
{
	if (id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_XRC_SEND)
		return sv_refuse(id->ucma->log, SV_CAUSE_BAD_ARGUMENT,
				 "only a reliable id has an ACK timeout");
	if (value->byte > MAX_TIMEOUT)
		return sv_refuse_loudly(id->ucma->log, SV_CAUSE_BAD_ARGUMENT,
					"the ACK timeout %u is over %u", value->byte, MAX_TIMEOUT);
	id->ack_timeout = value->byte;
	id->ack_timeout_set = true;
	return 0;
}

/* The GIDs stay those that the address resolved to. */
static int take_path(struct sv_ucma_id *id, const struct ibv_path_record *path)
{
	unsigned int mtu = path->mtu & VALUE_MASK;
	uint32_t label_and_limit = be32toh(path->flowlabel_hoplimit);

	if (mtu < IBV_MTU_256 || mtu > id->device->port.active_mtu)
		return sv_refuse_loudly(id->ucma->log, SV_CAUSE_BAD_ARGUMENT,
					"the path's MTU code %u does not fit the port", mtu);
	id->route.flow_label = label_and_limit >> 8 & 0xfffff;
	if ((uint8_t)label_and_limit)
		id->route.hop_limit = (uint8_t)label_and_limit;
	id->route.traffic_class = path->tclass;
	id->route.sl = be16toh(path->qosclass_sl) & 0xf;
	id->packet_lifetime = SV_MIN(path->packetlifetime & VALUE_MASK, MAX_TIMEOUT - 1);
	sv_ucma_finish_route(id, mtu);
	return 0;
}

static int set_path(struct sv_ucma_id *id, const union value *value)
{
	if (id->state != SV_ID_ADDR_RESOLVED)
		return sv_ucma_refuse_state(id, "in ADDR_RESOLVED");
	for (size_t i = 0; i < MAX_PATHS; i++)
		if (value->paths[i].flags ==
		    (IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL))
			return take_path(id, &value->paths[i].path);
	return sv_refuse_loudly(id->ucma->log, SV_CAUSE_BAD_ARGUMENT,
				"no path is primary, bidirectional and for GMP");
}

static const struct option {
	uint32_t level;
	uint32_t name;
	size_t size;
	size_t max_count;
	int (*set)(struct sv_ucma_id *id, const union value *value);
} options[] = {
	{ RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, sizeof(uint8_t), 1, set_tos },
	{ RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, sizeof(int), 1, set_reuse },
	{ RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, sizeof(int), 1, set_family_only },
	{ RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, sizeof(uint8_t), 1, set_ack_timeout },
	{ RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, sizeof(struct ibv_path_data), MAX_PATHS, set_path },
};

static int set(struct sv_ucma_call *call, const struct option *option)
{
	const struct rdma_ucm_set_option *in = &call->in.set_option;
	union value value = { .paths = { { 0 } } };

	if (!in->optlen || in->optlen % option->size ||
	    in->optlen / option->size > option->max_count)
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_ARGUMENT,
					"option %u takes a value of size %zu, not %u", in->optname,
					option->size, in->optlen);
	if (!sv_guard_copy(&value, sv_ucma_pointer(in->optval), in->optlen))
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_RANGE,
					"the option's value cannot be read");
	return option->set(call->id, &value);
}

int sv_ucma_set_option(struct sv_ucma_call *call)
{
	const struct rdma_ucm_set_option *in = &call->in.set_option;

	for (size_t i = 0; i < SV_COUNT_OF(options); i++)
		if (options[i].level == in->level && options[i].name == in->optname)
			return set(call, &options[i]);
	return sv_refuse(call->log, SV_CAUSE_UNKNOWN_OPTION, "there is no option %u at level %u",
			 in->optname, in->level);
}
