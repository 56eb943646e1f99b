/* Drives a transport as the engine does: with a short instance where one may serve, if asked to. */
#ifndef TESTS_SUPPORT_INSTANCES_H
#define TESTS_SUPPORT_INSTANCES_H

#include "transport/transport.h"

struct driver {
	bool uses_short;
	uint32_t served; /* Packets that a short instance has sent or received. */
	/* Of the burst that driver_next() gave. */
	enum sv_instance instance;
	struct sv_send_wqe *wqe;
};

static inline enum sv_instance instance_for(const struct sv_packet *packet)
{
	static const enum sv_instance instances[] = {
		SV_SHORT_SEND, SV_SHORT_SEND_IMM, SV_SHORT_WRITE,	  SV_SHORT_WRITE_IMM,
		SV_SHORT_READ, SV_SHORT_DATAGRAM, SV_SHORT_READ_RESPONSE, SV_SHORT_ACK,
	};

	for (size_t i = 0; i < SV_COUNT_OF(instances); i++)
		if (packet->opcode == instances[i] && sv_packet_count(packet) == 1)
			return instances[i];
	return SV_GENERAL;
}

static inline void driver_receive(struct driver *driver, struct sv_shard *shard,
				  const struct sv_incoming *incoming)
{
	enum sv_instance in = driver->uses_short ? instance_for(&incoming->packet) : SV_GENERAL;

	if (sv_is_short(in) && sv_transport_receive_short(in, shard, incoming))
		driver->served++;
	else
		sv_transport_receive(shard, incoming);
}

static inline bool driver_next(struct driver *driver, struct sv_qp *qp,
			       struct sv_outgoing *outgoing)
{
	driver->instance = driver->uses_short ? sv_transport_next_instance(qp) : SV_GENERAL;
	if (sv_is_short(driver->instance)) {
		driver->wqe = sv_next_wqe(qp);
		if (sv_transport_next_short(driver->instance, qp, driver->wqe, outgoing))
			return true;
	}
	driver->instance = SV_GENERAL;
	return sv_transport_next(qp, outgoing);
}

static inline void driver_sent(struct driver *driver, struct sv_qp *qp,
			       const struct sv_outgoing *outgoing)
{
	driver->served += sv_is_short(driver->instance);
	if (sv_is_short(driver->instance))
		sv_transport_sent_short(driver->instance, qp, driver->wqe, outgoing);
	else
		sv_transport_sent(qp, outgoing);
}

static inline bool driver_take_ack(const struct driver *driver, struct sv_qp *qp,
				   struct sv_outgoing *outgoing)
{
	bool is_short = driver->uses_short && sv_qp_suits(SV_SHORT_ACK, qp);

	return sv_transport_take_ack(is_short ? SV_SHORT_ACK : SV_GENERAL, qp, outgoing);
}

#endif
