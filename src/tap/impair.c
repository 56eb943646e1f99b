#include "tap/impair.h"

#include "tap/tap.h"

/* Packets that are due this close together stay one burst. */
#define GRAIN (100 * SV_MICROSECOND)

enum {
	/* What a link counts besides the payload: the BTH and the ICRC. */
	PACKET_OVERHEAD = 16
};

/* What the rules that strike one packet do to it, together. */
struct fate {
	bool is_lost;
	bool is_corrupt;
	bool is_overtaken;
	unsigned int copies;
	uint64_t patience; /* For the packet that is to overtake it. */
	uint64_t due;	   /* Or 0. */
};

struct passage {
	struct sv_tap *tap;
	struct sv_flow *flow;
	const struct sv_device *device;
	struct sv_qp *qp;
	const struct sv_parcel *burst;
	struct sv_route route;
	struct sv_candidate candidate;
	uint64_t now;
};

static void begin(struct passage *passage, struct sv_flow *flow, const struct sv_device *device,
		  const struct sv_parcel *burst)
{
	*passage = (struct passage){
		.tap = flow->lanes->tap,
		.flow = flow,
		.device = device,
		.burst = burst,
		.route = burst->route,
		.candidate = {
			.tally = &flow->tally,
			.device = device->config.name,
			.peer = burst->is_inbound ? &burst->route.sgid : &burst->route.dgid,
			.route = &passage->route,
			.opcode = burst->packet.opcode,
			.is_inbound = burst->is_inbound,
			.is_passive = sv_packet_flags(&burst->packet) & SV_IS_RESPONSE,
		},
		.now = sv_now(),
	};
	/* A partition cuts a group's member off too. */
	if (burst->is_inbound && sv_gid_is_multicast(&burst->route.dgid))
		passage->route.dgid = *sv_port_address(&device->port);
}

static uint64_t time_to_send(const struct sv_rule *link, uint64_t bytes)
{
	return link->rate ? (bytes * 8 * SV_SECOND + link->rate / 2) / link->rate : 0;
}

static uint64_t *idle_time_of(struct sv_fault *link, const struct passage *passage)
{
	return &link->idle_at[passage->device->config.index][passage->burst->is_inbound];
}

uint64_t sv_impair_sender_wait(struct sv_flow *flow, const struct sv_device *device,
			       const struct sv_parcel *burst)
{
	struct passage passage;
	uint64_t wait = 0;

	begin(&passage, flow, device, burst);

	struct sv_faults *faults = passage.tap->faults;

	sv_for_each_fault_in(fault, faults,
			     sv_faults_select_packet(faults, &passage.candidate, passage.now)) {
		uint64_t queue = time_to_send(&fault->rule, fault->rule.queue);
		uint64_t idle_at = *idle_time_of(fault, &passage);

		if (fault->rule.rate && idle_at > passage.now + queue)
			wait = SV_MAX(wait, idle_at - passage.now - queue / 4 * 3);
	}
	return wait;
}

/*
 * A sender waits for its own link. One over UDP finds the far end's queue full by losing packets,
 * as behind a switch. One in shared memory has no window that a loss would close, so it loses none.
 */
static void cross_link(const struct passage *passage, struct sv_fault *link, uint32_t length,
		       struct fate *fate)
{
	const struct sv_parcel *burst = passage->burst;
	const struct sv_rule *rule = &link->rule;
	uint64_t *idle_at = idle_time_of(link, passage);
	uint64_t start = SV_MAX(passage->now, *idle_at);
	struct sv_qp *qp = passage->qp;

	if (burst->is_inbound && !burst->slot &&
	    start > passage->now + time_to_send(rule, rule->queue)) {
		fate->is_lost = true;
		return;
	}
	*idle_at = start + time_to_send(rule, (uint64_t)length + PACKET_OVERHEAD);
	if (qp && rule->rate) {
		uint64_t *until = burst->is_inbound == passage->candidate.is_passive
					  ? &qp->requester_queued_until
					  : &qp->responder_queued_until;

		*until = SV_MAX(*until, *idle_at);
	}

	double draw = sv_faults_draw(passage->tap->faults, link, &passage->candidate);
	uint64_t delay = rule->delay + (uint64_t)(2 * draw * (double)rule->jitter);

	fate->due = SV_MAX(fate->due, *idle_at) + delay - SV_MIN(delay, rule->jitter);
}

static void tell_of_strike(const struct passage *passage, const struct sv_fault *fault,
			   const struct sv_packet *packet)
{
	struct sv_log *log = &passage->tap->device->log;
	uint32_t qp_number = passage->flow->tally.qp_number;
	struct sv_gid_text texts[2];

	if (fault->rule.kind == SV_FAULT_PARTITION && fault->strikes == 1)
		sv_explain(log, SV_LOG_WARN, SV_CAUSE_INJECTED,
			   "packets from %s to %s are lost, by the fault %s",
			   sv_gid_text(&passage->route.sgid, &texts[0]),
			   sv_gid_text(&passage->route.dgid, &texts[1]), fault->rule.text);
	sv_log(log, SV_LOG_INFO, "qp %#x: %s with PSN %#x is struck by the fault %s", qp_number,
	       sv_opcode_name(packet->opcode), packet->psn, fault->rule.text);
	sv_timeline_mark(passage->tap->timeline, passage->qp, SV_MARK_FAULT, "%s",
			 fault->rule.text);
}

static struct fate fate_of(struct passage *passage, const struct sv_packet *packet)
{
	struct sv_faults *faults = passage->tap->faults;
	struct fate fate = { 0 };
	uint64_t delay = 0;

	passage->candidate.opcode = packet->opcode;
	sv_for_each_fault_in(fault, faults,
			     sv_faults_strike_packet(faults, &passage->candidate, passage->now)) {
		enum sv_fault_kind kind = fault->rule.kind;

		if (kind == SV_FAULT_LINK)
			cross_link(passage, fault, packet->length, &fate);
		else
			tell_of_strike(passage, fault, packet);
		fate.is_lost |= kind == SV_FAULT_DROP || kind == SV_FAULT_PARTITION;
		fate.is_corrupt |= kind == SV_FAULT_CORRUPT;
		fate.is_overtaken |= kind == SV_FAULT_REORDER;
		fate.copies += kind == SV_FAULT_DUPLICATE;
		if (kind == SV_FAULT_REORDER)
			fate.patience = SV_MAX(fate.patience, fault->rule.duration);
		if (kind == SV_FAULT_DELAY)
			delay += fault->rule.duration;
	}
	if (delay)
		fate.due = SV_MAX(fate.due, passage->now) + delay;
	return fate;
}

static void carry_out(const struct passage *passage, uint32_t first, uint32_t count,
		      const struct fate *fate)
{
	struct sv_parcel run = *passage->burst;

	if (!count || fate->is_lost)
		return;
	run.packet = sv_packet_slice(&passage->burst->packet, first, count);
	if (first)
		run.payload += first << run.packet.mtu_shift;
	if (fate->is_corrupt)
		run.packet.flags |= SV_PACKET_CORRUPT;
	for (unsigned int i = 0; i < fate->copies; i++)
		sv_flow_pass(passage->flow, &run, fate->due);
	if (fate->is_overtaken)
		sv_flow_pass_second(passage->flow, &run, fate->due, fate->patience);
	else
		sv_flow_pass(passage->flow, &run, fate->due);
}

static bool is_only_late(const struct fate *fate)
{
	return !fate->is_lost && !fate->is_corrupt && !fate->is_overtaken && !fate->copies;
}

/* Faults strike single packets. Those that fare alike stay together as bursts. */
void sv_impair(struct sv_flow *flow, const struct sv_device *device, struct sv_qp *qp,
	       const struct sv_parcel *burst)
{
	uint32_t count = sv_packet_count(&burst->packet);
	uint32_t first = 0;
	uint64_t first_due = 0;
	struct passage passage;
	struct fate run = { 0 };

	begin(&passage, flow, device, burst);
	passage.qp = qp;
	for (uint32_t i = 0; i < count; i++) {
		const struct sv_packet packet = sv_packet_slice(&burst->packet, i, 1);
		const struct fate fate = fate_of(&passage, &packet);

		if (i == first || fate.due > first_due + GRAIN || !is_only_late(&fate)) {
			carry_out(&passage, first, i - first, &run);
			first = i;
			first_due = run.due = fate.due;
		}
		run.due = SV_MAX(run.due, fate.due);
		if (!is_only_late(&fate) || flow->lanes[burst->is_inbound].overtaken) {
			carry_out(&passage, first, i + 1 - first, &fate);
			first = i + 1;
		}
	}
	carry_out(&passage, first, count - first, &run);
}
