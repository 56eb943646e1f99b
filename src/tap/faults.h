/*
 * The fault rules in force, and the choice of what each strikes.
 *
 * A choice depends only on the seed, the rule's position, the QP's place in the order of creation
 * and how many candidates that QP has had. QP numbers, time and other QPs play no part.
 */
#ifndef SV_TAP_FAULTS_H
#define SV_TAP_FAULTS_H

#include "tap/rule.h"

struct sv_fault {
	struct sv_rule rule;
	uint64_t start; /* When it comes into force. */
	uint64_t strikes;
	bool late; /* Added to a process that already had QPs. */
};

struct sv_faults {
	const struct sv_log *log; /* Its journal hears of strikes. May be NULL. */
	uint64_t seed;
	unsigned int kinds; /* Bit N is set if there is a rule of enum sv_fault_kind N. */
	unsigned int count;
	struct sv_fault list[SV_MAX_RULES];
};

/*
 * How many candidates each rule has had from one QP. Requests and responses are drawn apart, since
 * how they interleave depends on the peer.
 */
struct sv_tally {
	uint32_t qp_number;
	uint32_t qp_ordinal;
	uint64_t candidates[SV_MAX_RULES][2];
};

/* Adds all the rules in `text`, or none. */
bool sv_faults_add(struct sv_faults *faults, const char *text, uint64_t now,
		   struct sv_rule_error *error);

bool sv_rule_selects_qp(const struct sv_rule *rule, uint32_t number, uint32_t ordinal);

void sv_faults_count_strike(const struct sv_faults *faults, struct sv_fault *fault);

/* Each counts a candidate for every rule that selects it, and returns the first that strikes. */
struct sv_fault *sv_faults_strike_packet(struct sv_faults *faults, struct sv_tally *tally,
					 uint8_t opcode, uint64_t now);
struct sv_fault *sv_faults_strike_completion(struct sv_faults *faults, struct sv_tally *tally,
					     bool is_receive, uint64_t now);
struct sv_fault *sv_faults_strike_call(struct sv_faults *faults, struct sv_tally *tally,
				       const struct sv_failable *call, uint64_t now);

static inline bool sv_faults_have(const struct sv_faults *faults, enum sv_fault_kind kind)
{
	return faults->kinds >> kind & 1;
}

static inline bool sv_faults_touch_packets(const struct sv_faults *faults)
{
	return faults->kinds & ((2U << SV_FAULT_DELAY) - 1);
}

#endif
