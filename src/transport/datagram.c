#include "transport/datagram.h"

#include <endian.h>

#include "transport/execute.h"
#include "transport/responder.h"

/* On RoCE, Mellanox NICs report the kind of network header in wc.sl, and UCX relies on it. */
enum {
	SL_FOR_IPV6 = 1,
	SL_FOR_IPV4 = 2
};

static void describe(const struct sv_qp *qp, const struct sv_incoming *incoming, struct ibv_wc *wc)
{
	const struct sv_packet *packet = &incoming->packet;
	const struct sv_route *route = incoming->route;

	wc->byte_len = SV_GRH_SIZE + packet->length;
	wc->src_qp = packet->src_qp;
	if (!(route->flags & SV_ROUTE_NO_GRH))
		wc->wc_flags |= IBV_WC_GRH;
	if (sv_packet_flags(packet) & SV_HAS_IMM) {
		wc->wc_flags |= IBV_WC_WITH_IMM;
		wc->imm_data = htobe32(packet->immediate);
	}
	if (sv_device_is_roce(qp->device)) {
		wc->sl = sv_gid_is_ipv4(&route->sgid) ? SL_FOR_IPV4 : SL_FOR_IPV6;
	} else {
		wc->sl = route->sl;
		wc->slid = qp->device->config.port.lid;
	}
}

/* False if the bytes before the payload stay as they are. */
static bool make_grh(const struct sv_device *device, const struct sv_incoming *incoming,
		     uint8_t grh[SV_GRH_SIZE])
{
	const struct sv_route *route = incoming->route;
	uint32_t size = sv_packet_wire_size(&incoming->packet);
	size_t undefined = 0;

	if (route->flags & SV_ROUTE_NO_GRH) {
		undefined = SV_GRH_SIZE;
	} else if (sv_device_is_roce(device)) {
		sv_route_to_grh(route, size, grh);
		undefined = sv_route_is_ipv4(route) ? SV_GRH_SIZE / 2 : 0;
	} else {
		sv_route_to_infiniband_grh(route, size, grh);
	}
	if (!sv_has_quirk(&device->config, SV_QUIRK_GRH_GARBAGE))
		return undefined < SV_GRH_SIZE;
	memset(grh, SV_GARBAGE, undefined);
	return true;
}

static bool deliver(enum sv_instance in, struct sv_qp *qp, const struct sv_recv_wqe *wqe,
		    const struct sv_incoming *incoming, struct sv_verdict *verdict)
{
	struct sv_executor *executor = &qp->executor;
	const struct sv_packet *packet = &incoming->packet;
	uint8_t grh[SV_GRH_SIZE];

	if (!sv_executor_place(in, executor, wqe, SV_GRH_SIZE, incoming->payload, packet->length,
			       verdict))
		return false;
	if (make_grh(qp->device, incoming, grh) &&
	    !sv_executor_place(in, executor, wqe, 0, grh, sizeof(grh), verdict))
		return false;

	struct sv_cqe *cqe = sv_executor_finish(in, executor, wqe, verdict);

	if (!cqe)
		return false;
	describe(qp, incoming, &cqe->wc);
	sv_cq_commit(executor->cq, cqe, packet->flags & SV_PACKET_SOLICITED);
	return true;
}

void sv_datagram_receive(enum sv_instance in, struct sv_qp *qp, const struct sv_incoming *incoming)
{
	const struct sv_packet *packet = &incoming->packet;
	struct sv_shard *shard = qp->shard;
	struct sv_verdict verdict;

	if (sv_unlikely(packet->qkey != qp->attr.qkey)) {
		sv_count(shard, SV_COUNTER_BAD_QKEY);
		sv_explain(&shard->device->log, SV_LOG_INFO, SV_CAUSE_BAD_QKEY,
			   "qp %#x: dropped a datagram from qp %#x: its Q_Key is %#x, not %#x",
			   qp->number, packet->src_qp, packet->qkey, qp->attr.qkey);
		return;
	}

	const struct sv_recv_queue *queue = qp->executor.queue;

	if (sv_unlikely(!sv_recv_queue_depth(queue))) {
		sv_count(shard, SV_COUNTER_OUT_OF_BUFFER);
		sv_explain(&shard->device->log, SV_LOG_INFO, SV_CAUSE_NO_RECEIVE,
			   "qp %#x: dropped a datagram from qp %#x: no receive is posted",
			   qp->number, packet->src_qp);
		return;
	}

	uint32_t room = sv_recv_queue_at(queue, queue->taken)->length;

	/* Anybody may send one, so it must cost neither the receive nor the QP. */
	if (sv_unlikely(SV_GRH_SIZE + packet->length > room)) {
		sv_count(shard, SV_COUNTER_OVERSIZED);
		sv_explain(&shard->device->log, SV_LOG_WARN, SV_CAUSE_RECEIVE_TOO_SMALL,
			   "qp %#x: dropped a datagram from qp %#x: it needs %u bytes with its "
			   "GRH, and the receive has %u",
			   qp->number, packet->src_qp, SV_GRH_SIZE + packet->length, room);
		return;
	}
	sv_verdict_init(&verdict);
	if (sv_unlikely(
		    !deliver(in, qp, sv_executor_take(in, &qp->executor), incoming, &verdict))) {
		sv_responder_fail(qp, packet->psn, &verdict);
		return;
	}
	qp->counters.received_messages++;
	qp->counters.received_bytes += packet->length;
}
