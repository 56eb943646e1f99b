#include "tap/faults.h"

#include "explain/journal.h"
#include "packet/packet.h"

/* What a rule is asked about. */
struct candidate {
	bool (*is_selected)(const struct sv_rule *rule, const struct candidate *candidate);
	struct sv_tally *tally;
	bool is_passive; /* A response, or a receive's completion. */
	uint8_t opcode;
	const struct sv_failable *call;
};

bool sv_faults_add(struct sv_faults *faults, const char *text, uint64_t now,
		   struct sv_rule_error *error)
{
	struct sv_rule rules[SV_MAX_RULES];
	int count = sv_rules_parse(rules, SV_MAX_RULES - faults->count, text, error);

	for (int i = 0; i < count; i++) {
		faults->list[faults->count++] =
			(struct sv_fault){ .rule = rules[i], .start = now + rules[i].after };
		faults->kinds |= 1U << rules[i].kind;
	}
	return count >= 0;
}

bool sv_rule_selects_qp(const struct sv_rule *rule, uint32_t number, uint32_t ordinal)
{
	if (rule->qp_number)
		return rule->qp_number == number;
	if (rule->qp_ordinal)
		return rule->qp_ordinal == ordinal;
	/* A lost CM datagram costs seconds, so those are struck only on request. */
	return number != SV_GSI_QPN;
}

/* One step of SplitMix64. */
static uint64_t mix(uint64_t state, uint64_t value)
{
	uint64_t bits = state + (value + 1) * UINT64_C(0x9e3779b97f4a7c15);

	bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
	bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
	return bits ^ bits >> 31;
}

static bool is_chosen(const struct sv_faults *faults, unsigned int index,
		      const struct candidate *candidate)
{
	const struct sv_rule *rule = &faults->list[index].rule;
	uint64_t *counts = candidate->tally->candidates[index];
	uint64_t position = counts[candidate->is_passive]++;

	if (rule->nth)
		return counts[0] + counts[1] == rule->nth;

	uint64_t stream = mix(mix(faults->seed, index),
			      (uint64_t)candidate->tally->qp_ordinal << 1 | candidate->is_passive);

	return (double)(mix(stream, position) >> 11) * 0x1p-53 < rule->probability;
}

static bool is_in_force(const struct sv_fault *fault, uint64_t now)
{
	const struct sv_rule *rule = &fault->rule;

	return now >= fault->start &&
	       (sv_fault_holds_packets(rule->kind) || now - fault->start < rule->duration);
}

void sv_faults_count_strike(const struct sv_faults *faults, struct sv_fault *fault)
{
	fault->strikes++;
	if (faults->log)
		sv_journal_note(faults->log, SV_ENTRY_STRIKE, fault->rule.text, NULL, "strikes");
}

static struct sv_fault *strike(struct sv_faults *faults, const struct candidate *candidate,
			       uint64_t now)
{
	struct sv_fault *first = NULL;

	for (unsigned int i = 0; i < faults->count; i++) {
		struct sv_fault *fault = &faults->list[i];

		if (candidate->is_selected(&fault->rule, candidate) && is_in_force(fault, now) &&
		    is_chosen(faults, i, candidate) && !first)
			first = fault;
	}
	if (first)
		sv_faults_count_strike(faults, first);
	return first;
}

static bool selects_qp(const struct sv_rule *rule, const struct candidate *candidate)
{
	return sv_rule_selects_qp(rule, candidate->tally->qp_number, candidate->tally->qp_ordinal);
}

static bool selects_packet(const struct sv_rule *rule, const struct candidate *candidate)
{
	return sv_fault_is_of_packets(rule->kind) && selects_qp(rule, candidate) &&
	       (!rule->opcodes || rule->opcodes >> (candidate->opcode & ~SV_SERVICE_MASK) & 1);
}

struct sv_fault *sv_faults_strike_packet(struct sv_faults *faults, struct sv_tally *tally,
					 uint8_t opcode, uint64_t now)
{
	const struct candidate candidate = {
		.is_selected = selects_packet,
		.tally = tally,
		.is_passive = sv_opcodes[opcode].flags & SV_IS_RESPONSE,
		.opcode = opcode,
	};

	return strike(faults, &candidate, now);
}

static bool can_end_a_receive(unsigned int status)
{
	return status == IBV_WC_LOC_LEN_ERR || status == IBV_WC_LOC_QP_OP_ERR ||
	       status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_LOC_ACCESS_ERR ||
	       status == IBV_WC_WR_FLUSH_ERR || status == IBV_WC_FATAL_ERR ||
	       status == IBV_WC_GENERAL_ERR;
}

static bool selects_completion(const struct sv_rule *rule, const struct candidate *candidate)
{
	return rule->kind == SV_FAULT_COMPLETION && selects_qp(rule, candidate) &&
	       (!candidate->is_passive || can_end_a_receive(rule->status));
}

struct sv_fault *sv_faults_strike_completion(struct sv_faults *faults, struct sv_tally *tally,
					     bool is_receive, uint64_t now)
{
	const struct candidate candidate = {
		.is_selected = selects_completion,
		.tally = tally,
		.is_passive = is_receive,
	};

	return strike(faults, &candidate, now);
}

static bool selects_call(const struct sv_rule *rule, const struct candidate *candidate)
{
	return rule->kind == SV_FAULT_CALL && sv_failable_covers(rule->call, candidate->call);
}

struct sv_fault *sv_faults_strike_call(struct sv_faults *faults, struct sv_tally *tally,
				       const struct sv_failable *call, uint64_t now)
{
	const struct candidate candidate = {
		.is_selected = selects_call,
		.tally = tally,
		.call = call,
	};

	return strike(faults, &candidate, now);
}
