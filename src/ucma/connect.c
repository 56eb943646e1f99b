#include "ucma/connect.h"

#include "explain/names.h"
#include "ucma/gsi.h"
#include "ucma/resolve.h"

enum {
	MAX_RETRY_COUNT = 7,
	PERMISSIVE_LID = 0xffff,
};

/* Puts the program's private data into a datagram of this kind, after `offset` bytes of ours. */
static int add_private_data(struct sv_ucma_call *call, struct sv_mad *mad, enum sv_mad_kind kind,
			    size_t offset, const uint8_t *data, size_t size)
{
	size_t room = sv_mad_private_size(kind) - offset;

	if (size > room)
		return sv_refuse_loudly(
			call->log, SV_CAUSE_PRIVATE_DATA_TOO_LONG,
			"%zu bytes of private data are over the %zu that a %s carries", size, room,
			sv_mad_name(kind));
	memcpy(mad->private_data + offset, data, size);
	return 0;
}

static struct sv_mad describe_qp(const struct rdma_ucm_conn_param *param,
				 const struct rdma_ucm_ece *ece)
{
	return (struct sv_mad){
		.qp_number = param->qp_num & SV_QPN_MASK,
		.responder_resources = param->responder_resources,
		.initiator_depth = param->initiator_depth,
		.flow_control = !!param->flow_control,
		.retry_count = SV_MIN(param->retry_count, MAX_RETRY_COUNT),
		.rnr_retry_count = SV_MIN(param->rnr_retry_count, MAX_RETRY_COUNT),
		.srq = !!param->srq,
		.vendor_id = ece->vendor_id,
		.vendor_options = ece->attr_mod,
	};
}

static void describe_path(const struct sv_ucma_id *id, struct sv_mad *request)
{
	struct sv_device *device = id->device;
	uint16_t lid = sv_device_is_roce(device) ? PERMISSIVE_LID : device->config.port.lid;

	request->service_id = id->destination.service_id;
	request->pkey = SV_DEFAULT_PKEY;
	request->psn = sv_random_next(&id->ucma->engine->shard.random) & SV_PSN_MASK;
	request->local_lid = lid;
	request->remote_lid = lid;
	request->mtu = id->mtu;
	request->ack_timeout = id->packet_lifetime + 1U;
}

/* Returns its size. A native InfiniBand address needs none. */
static size_t add_ip_header(const struct sv_ucma_id *id, struct sv_mad *request)
{
	const struct sv_ip_header header = {
		.source = id->binding.address.gid,
		.destination = id->destination.gid,
		.source_port = sv_service_port(id->binding.address.service_id),
	};

	if (id->destination.family == AF_IB)
		return 0;
	sv_ip_header_encode(&header, request->private_data);
	return SV_IP_HEADER_SIZE;
}

static int check_connect(const struct sv_ucma_call *call)
{
	const struct sv_ucma_id *id = call->id;

	if (id->state != SV_ID_ROUTE_RESOLVED)
		return sv_ucma_refuse_state(id, "in ROUTE_RESOLVED");
	if (!call->in.connect.conn_param.valid)
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_ARGUMENT,
					"the parameters are not valid");
	if (sv_gid_is_multicast(&id->destination.gid))
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_ARGUMENT,
					"a multicast group is joined, not connected to");
	if (id->qp_type != IBV_QPT_RC && id->qp_type != IBV_QPT_UC && id->qp_type != IBV_QPT_UD &&
	    id->qp_type != IBV_QPT_XRC_SEND)
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_ARGUMENT,
					"an id of QP type %s cannot connect",
					sv_qp_type_name(id->qp_type));
	return 0;
}

int sv_ucma_connect(struct sv_ucma_call *call)
{
	const struct rdma_ucm_conn_param *param = &call->in.connect.conn_param;
	struct sv_ucma_id *id = call->id;
	struct sv_mad request = describe_qp(param, &call->in.connect.ece);
	enum sv_mad_kind kind = id->qp_type == IBV_QPT_UD ? SV_MAD_SIDR_REQ : SV_MAD_REQ;
	int error = check_connect(call);

	if (!error)
		error = add_private_data(call, &request, kind, add_ip_header(id, &request),
					 param->private_data, param->private_data_len);
	if (error)
		return error;
	describe_path(id, &request);

	struct sv_gsi *gsi = sv_gsi_of(call->ucma, id->device);
	const struct sv_cm_path path = sv_gsi_path_to(gsi, &id->route, &id->destination);

	id->connection = sv_cm_connect(&gsi->cm, id, &path, id->qp_type, &request);
	if (!id->connection)
		return sv_refuse_errno(call->log, ENOMEM, "connect");
	id->state = SV_ID_CONNECTION;
	sv_gsi_watch(gsi, &path);
	return 0;
}

static int send_reply(struct sv_ucma_call *call)
{
	const struct rdma_ucm_accept *in = &call->in.accept;
	struct sv_ucma_id *id = call->id;
	struct sv_mad reply = describe_qp(&in->conn_param, &in->ece);
	bool sidr = id->qp_type == IBV_QPT_UD;
	int error = add_private_data(call, &reply, sidr ? SV_MAD_SIDR_REP : SV_MAD_REP, 0,
				     in->conn_param.private_data, in->conn_param.private_data_len);

	if (error)
		return error;
	reply.qkey = sidr ? id->qkey : 0;
	reply.ack_delay = id->device->config.device.orig_attr.local_ca_ack_delay;
	if (!id->connection || !sv_cm_accept(id->connection, &reply))
		return sv_ucma_refuse_state(id, "a request that its sender still wants");
	id->uid = in->uid;
	return 0;
}

int sv_ucma_accept(struct sv_ucma_call *call)
{
	struct sv_ucma_id *id = call->id;

	if (call->in.accept.conn_param.valid)
		return send_reply(call);
	/* Without parameters it comes from the active side, whose QP is now ready. */
	if (!id->connection || !sv_cm_confirm(id->connection))
		return sv_ucma_refuse_state(id, "in REP_RECEIVED");
	return 0;
}

void sv_ucma_accept_failed(struct sv_ucma_call *call)
{
	if (call->id->connection)
		sv_cm_reject(call->id->connection,
			     &(struct sv_mad){ .status = SV_REJECT_CONSUMER });
}

int sv_ucma_reject(struct sv_ucma_call *call)
{
	const struct rdma_ucm_reject *in = &call->in.reject;
	struct sv_ucma_id *id = call->id;
	struct sv_mad rejection = { .status = in->reason ? in->reason : SV_REJECT_CONSUMER };

	if (rejection.status != SV_REJECT_CONSUMER && rejection.status != SV_REJECT_VENDOR_OPTION)
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_ARGUMENT,
					"a program cannot give reason %u", in->reason);

	int error = add_private_data(call, &rejection,
				     id->qp_type == IBV_QPT_UD ? SV_MAD_SIDR_REP : SV_MAD_REJ, 0,
				     in->private_data, in->private_data_len);

	if (error)
		return error;
	if (!id->connection || !sv_cm_reject(id->connection, &rejection))
		return sv_ucma_refuse_state(id, "setting up a connection");
	return 0;
}

int sv_ucma_notify(struct sv_ucma_call *call)
{
	struct sv_connection *connection = call->id->connection;

	if (call->in.notify.event != IBV_EVENT_COMM_EST)
		return sv_refuse_loudly(call->log, SV_CAUSE_BAD_ARGUMENT,
					"only IBV_EVENT_COMM_EST concerns the connection manager");
	if (connection && connection->state == SV_CM_ESTABLISHED)
		return sv_refuse(call->log, SV_CAUSE_ALREADY_ESTABLISHED, "the RTU came first");
	if (!connection || !sv_cm_establish(connection))
		return sv_ucma_refuse_state(call->id, "in REP_SENT");
	return 0;
}

int sv_ucma_disconnect(struct sv_ucma_call *call)
{
	if (!call->id->connection)
		return sv_ucma_refuse_state(call->id, "connected");
	sv_cm_disconnect(call->id->connection);
	return 0;
}
