#include "ucma/query.h"

#include <infiniband/sa.h>

#include "explain/names.h"
#include "ucma/resolve.h"

enum {
	EXACTLY = 2, /* The selector of a path record's MTU, rate and lifetime. */
	SELECTOR_SHIFT = 6,
	/* The bits of the device's flush capabilities, and of the matching access flags. */
	FLUSH_CAPS_SHIFT = 38,
	FLUSH_ACCESS_SHIFT = 8,
};

/* The library then finds the device by its GUID. */
#define NO_DEVICE_INDEX UINT32_MAX

static bool has_path(const struct sv_ucma_id *id)
{
	return id->state == SV_ID_ROUTE_RESOLVED || id->state == SV_ID_CONNECTION;
}

static void describe_addresses(const struct sv_ucma_id *id, const struct sv_address *source,
			       const struct sv_address *destination,
			       struct rdma_ucm_query_addr_resp *out)
{
	out->src_size = sv_address_write(source, &out->src_addr, sizeof(out->src_addr));
	out->dst_size = sv_address_write(destination, &out->dst_addr, sizeof(out->dst_addr));
	out->ibdev_index = NO_DEVICE_INDEX;
	if (id->has_device) {
		out->node_guid = sv_node_guid(id->device);
		out->port_num = SV_PORT_NUMBER;
		out->pkey = htobe16(SV_DEFAULT_PKEY);
	}
}

static void describe_gids(const struct sv_ucma_id *id, struct rdma_ucm_query_addr_resp *out)
{
	const struct sv_address source = { AF_IB, 0, id->binding.address.service_id,
					   id->route.sgid };
	const struct sv_address destination = { AF_IB, 0, id->destination.service_id,
						id->route.dgid };

	describe_addresses(id, &source, &destination, out);
}

static void describe_path(const struct sv_ucma_id *id, struct sv_ucma_path_response *out)
{
	const struct sv_route *route = &id->route;
	__be16 lid = htobe16(id->device->config.port.lid);
	const struct ibv_path_record record = {
		.service_id = htobe64(id->connection ? id->connection->service_id
						     : id->destination.service_id),
		.dgid = route->dgid,
		.sgid = route->sgid,
		.dlid = lid,
		.slid = lid,
		.flowlabel_hoplimit = htobe32(route->flow_label << 8 | route->hop_limit),
		.tclass = route->traffic_class,
		.reversible_numpath = IBV_PATH_RECORD_REVERSIBLE | 1,
		.pkey = htobe16(SV_DEFAULT_PKEY),
		.qosclass_sl = htobe16(route->sl),
		.mtu = (uint8_t)(EXACTLY << SELECTOR_SHIFT | id->mtu),
		.rate = EXACTLY << SELECTOR_SHIFT | IBV_RATE_MAX,
		.packetlifetime = EXACTLY << SELECTOR_SHIFT | id->packet_lifetime,
	};

	static_assert(sizeof(record) == sizeof(out->path.path_rec), "a packed path record");
	out->count = has_path(id);
	out->path.flags = IB_PATH_GMP | IB_PATH_PRIMARY | IB_PATH_BIDIRECTIONAL;
	memcpy(out->path.path_rec, &record, sizeof(record));
}

int sv_ucma_query(struct sv_ucma_call *call)
{
	const struct sv_ucma_id *id = call->id;

	switch (call->in.query.option) {
	case RDMA_USER_CM_QUERY_ADDR:
		describe_addresses(id, &id->binding.address, &id->destination, &call->out.address);
		return 0;
	case RDMA_USER_CM_QUERY_GID:
		describe_gids(id, &call->out.address);
		return 0;
	case RDMA_USER_CM_QUERY_PATH:
		describe_path(id, &call->out.path);
		return 0;
	default:
		return sv_refuse(call->log, SV_CAUSE_UNKNOWN_OPTION, "there is no query %u",
				 call->in.query.option);
	}
}

static void describe_route(const struct sv_ucma_id *id, struct ib_user_path_rec *out)
{
	const struct sv_route *route = &id->route;
	__be16 lid = htobe16(id->device->config.port.lid);

	*out = (struct ib_user_path_rec){
		.dlid = lid,
		.slid = lid,
		.flow_label = htobe32(route->flow_label),
		.reversible = 1,
		.mtu = id->mtu,
		.pkey = htobe16(SV_DEFAULT_PKEY),
		.hop_limit = route->hop_limit,
		.traffic_class = route->traffic_class,
		.numb_path = 1,
		.sl = route->sl,
		.mtu_selector = EXACTLY,
		.rate_selector = EXACTLY,
		.packet_life_time_selector = EXACTLY,
		.packet_life_time = id->packet_lifetime,
	};
	memcpy(out->dgid, route->dgid.raw, sizeof(out->dgid));
	memcpy(out->sgid, route->sgid.raw, sizeof(out->sgid));
}

int sv_ucma_query_route(struct sv_ucma_call *call)
{
	const struct sv_ucma_id *id = call->id;
	struct rdma_ucm_query_route_resp *out = &call->out.route;

	sv_address_write(&id->binding.address, &out->src_addr, sizeof(out->src_addr));
	sv_address_write(&id->destination, &out->dst_addr, sizeof(out->dst_addr));
	out->ibdev_index = NO_DEVICE_INDEX;
	if (id->has_device) {
		out->node_guid = sv_node_guid(id->device);
		out->port_num = SV_PORT_NUMBER;
		out->num_paths = has_path(id);
		describe_route(id, &out->ib_route[0]);
	}
	return 0;
}

static uint32_t access_for(const struct sv_ucma_id *id)
{
	uint64_t caps = id->device->config.device.device_cap_flags_ex;
	uint32_t flush = (uint32_t)(caps >> FLUSH_CAPS_SHIFT & 3) << FLUSH_ACCESS_SHIFT;

	if (!id->connection)
		return 0;
	if (!id->connection->terms.responder_resources)
		return IBV_ACCESS_REMOTE_WRITE;
	return IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC | flush;
}

static void attributes_for_init(const struct sv_ucma_id *id, struct ib_uverbs_qp_attr *attr)
{
	attr->qp_attr_mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	attr->port_num = SV_PORT_NUMBER;
	if (id->qp_type == IBV_QPT_UD) {
		attr->qp_attr_mask |= IBV_QP_QKEY;
		attr->qkey = id->qkey;
	} else {
		attr->qp_attr_mask |= IBV_QP_ACCESS_FLAGS;
		attr->qp_access_flags = access_for(id);
	}
}

static void attributes_for_rtr(const struct sv_ucma_id *id, struct ib_uverbs_qp_attr *attr)
{
	const struct sv_cm_terms *terms = &id->connection->terms;

	attr->qp_attr_mask =
		IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	sv_ucma_fill_ah(id->device, &id->route, &attr->ah_attr);
	attr->path_mtu = id->mtu;
	attr->dest_qp_num = terms->peer_qp_number;
	attr->rq_psn = terms->rq_psn;
	if (terms->qp_type == IBV_QPT_RC || terms->qp_type == IBV_QPT_XRC_RECV) {
		/* Like the kernel, we leave the RNR timer at 0, which is the longest. */
		attr->qp_attr_mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		attr->max_dest_rd_atomic = terms->responder_resources;
	}
}

static void attributes_for_rts(const struct sv_ucma_id *id, struct ib_uverbs_qp_attr *attr)
{
	const struct sv_cm_terms *terms = &id->connection->terms;

	attr->qp_attr_mask = IBV_QP_STATE | IBV_QP_SQ_PSN;
	attr->sq_psn = terms->sq_psn;
	if (terms->qp_type == IBV_QPT_UC)
		return;
	attr->qp_attr_mask |= IBV_QP_TIMEOUT;
	attr->timeout = id->ack_timeout_set ? id->ack_timeout : id->connection->ack_timeout;
	if (terms->qp_type == IBV_QPT_XRC_RECV)
		return;
	attr->qp_attr_mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	attr->retry_cnt = terms->retry_count;
	attr->rnr_retry = terms->rnr_retry_count;
	attr->max_rd_atomic = terms->initiator_depth;
}

static bool knows_peer(const struct sv_connection *connection)
{
	return connection->state >= SV_CM_REQ_RECEIVED && connection->state <= SV_CM_ESTABLISHED;
}

int sv_ucma_init_qp_attr(struct sv_ucma_call *call)
{
	const struct sv_ucma_id *id = call->id;
	struct ib_uverbs_qp_attr *attr = &call->out.qp_attr;
	uint32_t state = call->in.init_qp_attr.qp_state;

	if (!id->has_device)
		return sv_ucma_refuse_state(id, "bound to the device's address, or resolved");
	if (state < IBV_QPS_INIT || state > IBV_QPS_RTS)
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_ARGUMENT,
					"an id has no attributes for %s", sv_qp_state_name(state));
	attr->qp_state = state;
	if (state == IBV_QPS_INIT || id->qp_type == IBV_QPT_UD || !id->connection)
		attributes_for_init(id, attr);
	else if (!knows_peer(id->connection))
		return sv_ucma_refuse_state(id, "in touch with its peer");
	else if (state == IBV_QPS_RTR)
		attributes_for_rtr(id, attr);
	else
		attributes_for_rts(id, attr);
	return 0;
}
