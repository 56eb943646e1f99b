/* Fault rules, and their text form: KIND:key=value,... */
#ifndef SV_TAP_RULE_H
#define SV_TAP_RULE_H

#include <stdbool.h>
#include <stdint.h>

#include "tap/failable.h"

#define SV_MAX_RULES 32
#define SV_RULE_TEXT_SIZE 160

enum sv_fault_kind {
	SV_FAULT_DROP,
	SV_FAULT_DUPLICATE,
	SV_FAULT_REORDER,
	SV_FAULT_CORRUPT,
	SV_FAULT_DELAY,
	SV_FAULT_CALL,
	SV_FAULT_COMPLETION,
	SV_FAULT_PORT_DOWN,
	SV_FAULT_QP_FATAL,
	SV_FAULT_DEVICE_FATAL,
	SV_FAULT_KIND_COUNT
};

struct sv_rule {
	enum sv_fault_kind kind;
	char text[SV_RULE_TEXT_SIZE];

	/* What it applies to. Zero selects everything. */
	uint32_t qp_number;
	uint32_t qp_ordinal; /* 1 for the first QP that the process creates. */
	uint32_t opcodes;    /* Bit N selects enum sv_opcode N, in any service. */
	const struct sv_failable *call;

	/* Which of those it strikes: the `nth` alone, or else each with this probability. */
	uint64_t nth;
	double probability;

	/* In nanoseconds. `after` counts from when the rule is added. */
	uint64_t after;
	uint64_t duration; /* Of the rule, or SV_NEVER. Or of each held packet's wait. */

	int error;
	unsigned int status; /* enum ibv_wc_status */
};

/* Long enough to list the valid forms. */
struct sv_rule_error {
	char text[900];
};

/*
 * Reads rules separated by semicolons into `rules`, which has room for `room`. Returns how many,
 * or -1 with an error that quotes the rule and names the cause and the valid forms.
 */
int sv_rules_parse(struct sv_rule *rules, unsigned int room, const char *text,
		   struct sv_rule_error *error);

static inline bool sv_fault_is_of_packets(enum sv_fault_kind kind)
{
	return kind <= SV_FAULT_DELAY;
}

static inline bool sv_fault_holds_packets(enum sv_fault_kind kind)
{
	return kind == SV_FAULT_DELAY || kind == SV_FAULT_REORDER;
}

static inline bool sv_fault_is_event(enum sv_fault_kind kind)
{
	return kind >= SV_FAULT_PORT_DOWN;
}

#endif
