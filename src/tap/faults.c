#include "tap/faults.h"

#include "explain/journal.h"
#include "packet/packet.h"

typedef bool selector(const struct sv_rule *rule, const struct sv_candidate *candidate);

static unsigned int place_of(const struct sv_faults *faults, const struct sv_fault *fault)
{
	return (unsigned int)(fault - faults->list);
}

bool sv_fault_is_in_force(const struct sv_fault *fault, uint64_t now)
{
	return now >= fault->start && sv_rule_is_in_force(&fault->rule, now - fault->start);
}

bool sv_fault_is_over(const struct sv_fault *fault, uint64_t now)
{
	const struct sv_rule *rule = &fault->rule;
	bool has_one_tally = rule->kind == SV_FAULT_CALL || rule->qp_number || rule->qp_ordinal;

	if (rule->nth && has_one_tally && fault->strikes)
		return true;
	return now >= fault->start && sv_rule_is_over(rule, now - fault->start) &&
	       (fault->rounds || !sv_fault_is_instant(rule->kind));
}

unsigned int sv_faults_room(const struct sv_faults *faults, uint64_t now)
{
	unsigned int room = SV_MAX_RULES;

	sv_for_each_fault(fault, faults)
		room -= !sv_fault_is_over(fault, now);
	return room;
}

void sv_faults_remove(struct sv_faults *faults, struct sv_fault *fault)
{
	fault->serial = 0;
	faults->places &= ~(1U << place_of(faults, fault));
	faults->kinds = 0;
	sv_for_each_fault(other, faults)
		faults->kinds |= 1U << other->rule.kind;
}

/* A rule that is over stays, for its count of strikes, until its place is needed. */
static void make_room(struct sv_faults *faults, uint64_t now)
{
	struct sv_fault *oldest = NULL;

	sv_for_each_fault(fault, faults)
		if (sv_fault_is_over(fault, now) && (!oldest || fault->serial < oldest->serial))
			oldest = fault;
	if (oldest)
		sv_faults_remove(faults, oldest);
}

struct sv_fault *sv_faults_add(struct sv_faults *faults, const struct sv_rule *rule,
			       uint32_t number, uint64_t added, uint64_t now)
{
	if (!~faults->places)
		make_room(faults, now);
	if (!~faults->places)
		return NULL;
	faults->last_number = SV_MAX(faults->last_number, number);
	sv_for_each_fault(namesake, faults)
		if (namesake->number == number)
			namesake->number = ++faults->last_number;

	struct sv_fault *fault = &faults->list[__builtin_ctz(~faults->places)];

	*fault = (struct sv_fault){
		.rule = *rule,
		.number = number ? number : ++faults->last_number,
		.serial = ++faults->last_serial,
		.start = added + rule->after,
	};
	faults->places |= 1U << place_of(faults, fault);
	faults->kinds |= 1U << rule->kind;
	return fault;
}

void sv_faults_count_strike(const struct sv_faults *faults, struct sv_fault *fault)
{
	fault->strikes++;
	if (faults->log)
		sv_journal_note(faults->log, SV_ENTRY_STRIKE, fault->rule.text, NULL, "strikes");
}

/* One step of SplitMix64. */
static uint64_t mix(uint64_t state, uint64_t value)
{
	uint64_t bits = state + (value + 1) * UINT64_C(0x9e3779b97f4a7c15);

	bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
	return bits ^ bits >> 31;
}

static uint64_t *count_of(const struct sv_faults *faults, const struct sv_fault *fault,
			  const struct sv_candidate *candidate)
{
	uint64_t *counts = candidate->tally->places[place_of(faults, fault)].candidates;

	return &counts[candidate->is_inbound << 1 | candidate->is_passive];
}

double sv_faults_draw(const struct sv_faults *faults, const struct sv_fault *fault,
		      const struct sv_candidate *packet)
{
	uint64_t stream =
		mix(mix(faults->seed, fault->number - 1),
		    (uint64_t)packet->is_inbound << 33 | (uint64_t)packet->tally->qp_ordinal << 1 |
			    packet->is_passive);

	return (double)(mix(stream, *count_of(faults, fault, packet) - 1) >> 11) * 0x1p-53;
}

static bool is_chosen(const struct sv_faults *faults, const struct sv_fault *fault,
		      const struct sv_candidate *candidate)
{
	__typeof__(&candidate->tally->places[0]) place =
		&candidate->tally->places[place_of(faults, fault)];
	const struct sv_rule *rule = &fault->rule;
	uint64_t total = 0;

	if (place->serial != fault->serial)
		memset(place, 0, sizeof(*place));
	place->serial = fault->serial;
	++*count_of(faults, fault, candidate);
	for (size_t i = 0; i < SV_COUNT_OF(place->candidates); i++)
		total += place->candidates[i];
	if (rule->nth)
		return total == rule->nth;
	if (rule->stride)
		return total % rule->stride == 0;
	return rule->probability >= 1 ||
	       sv_faults_draw(faults, fault, candidate) < rule->probability;
}

static uint32_t select_with(const struct sv_faults *faults, selector *selects,
			    const struct sv_candidate *candidate, uint64_t now)
{
	uint32_t selected = 0;

	sv_for_each_fault(fault, faults) {
		const struct sv_rule *rule = &fault->rule;

		if (selects(rule, candidate) && sv_fault_is_in_force(fault, now) &&
		    sv_rule_selects_peer(rule, candidate->peer) &&
		    sv_rule_selects_device(rule, candidate->device ? candidate->device : ""))
			selected |= 1U << place_of(faults, fault);
	}
	return selected;
}

static uint32_t choose(const struct sv_faults *faults, uint32_t selected,
		       const struct sv_candidate *candidate)
{
	uint32_t chosen = 0;

	sv_for_each_fault_in(fault, faults, selected)
		chosen |= (uint32_t)is_chosen(faults, fault, candidate) << place_of(faults, fault);
	return chosen;
}

static struct sv_fault *strike_once(struct sv_faults *faults, selector *selects,
				    const struct sv_candidate *candidate, uint64_t now)
{
	uint32_t chosen = choose(faults, select_with(faults, selects, candidate, now), candidate);
	struct sv_fault *first = NULL;

	sv_for_each_fault_in(fault, faults, chosen)
		if (!first || fault->serial < first->serial)
			first = fault;
	if (first)
		sv_faults_count_strike(faults, first);
	return first;
}

static bool selects_qp(const struct sv_rule *rule, const struct sv_candidate *candidate)
{
	return sv_rule_selects_qp(rule, candidate->tally->qp_number, candidate->tally->qp_ordinal);
}

static bool leads(const struct sv_route *route, const union ibv_gid *from, const union ibv_gid *to)
{
	return sv_gid_equal(&route->sgid, from) && sv_gid_equal(&route->dgid, to);
}

static bool selects_direction(const struct sv_rule *rule, const struct sv_candidate *packet)
{
	if (rule->kind != SV_FAULT_PARTITION)
		return rule->directions & (packet->is_inbound ? SV_IN : SV_OUT);
	return ((rule->directions & SV_OUT) && leads(packet->route, &rule->a, &rule->b)) ||
	       ((rule->directions & SV_IN) && leads(packet->route, &rule->b, &rule->a));
}

static bool selects_packet(const struct sv_rule *rule, const struct sv_candidate *packet)
{
	return sv_fault_is_of_packets(rule->kind) && selects_qp(rule, packet) &&
	       selects_direction(rule, packet) &&
	       (!rule->opcodes || rule->opcodes >> (packet->opcode & ~SV_SERVICE_MASK) & 1);
}

uint32_t sv_faults_select_packet(const struct sv_faults *faults, const struct sv_candidate *packet,
				 uint64_t now)
{
	return select_with(faults, selects_packet, packet, now);
}

uint32_t sv_faults_strike_packet(struct sv_faults *faults, const struct sv_candidate *packet,
				 uint64_t now)
{
	uint32_t chosen = choose(faults, sv_faults_select_packet(faults, packet, now), packet);

	sv_for_each_fault_in(fault, faults, chosen)
		sv_faults_count_strike(faults, fault);
	return chosen;
}

static bool can_end_a_receive(unsigned int status)
{
	return status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_QP_OP_ERR ||
	       status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_LOC_ACCESS_ERR ||
	       status == IBV_WC_WR_FLUSH_ERR || status == IBV_WC_FATAL_ERR ||
	       status == IBV_WC_GENERAL_ERR;
}

static bool selects_completion(const struct sv_rule *rule, const struct sv_candidate *completion)
{
	return rule->kind == SV_FAULT_COMPLETION && selects_qp(rule, completion) &&
	       (!completion->is_passive || can_end_a_receive(rule->status));
}

struct sv_fault *sv_faults_strike_completion(struct sv_faults *faults,
					     const struct sv_candidate *completion, uint64_t now)
{
	return strike_once(faults, selects_completion, completion, now);
}

static bool selects_call(const struct sv_rule *rule, const struct sv_candidate *call)
{
	return rule->kind == SV_FAULT_CALL && sv_failable_covers(rule->call, call->call);
}

struct sv_fault *sv_faults_strike_call(struct sv_faults *faults, const struct sv_candidate *call,
				       uint64_t now)
{
	return strike_once(faults, selects_call, call, now);
}
