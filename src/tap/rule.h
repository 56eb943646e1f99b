/* Fault rules, and their text form: KIND:key=value,... */
#ifndef SV_TAP_RULE_H
#define SV_TAP_RULE_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdint.h>

#include "config/config.h"
#include "tap/failable.h"

#define SV_MAX_RULES 32
#define SV_TOO_MANY_RULES "too many fault rules: a process takes 32 at a time"
#define SV_RULE_TEXT_SIZE 160

enum sv_fault_kind {
	SV_FAULT_DROP,
	SV_FAULT_DUPLICATE,
	SV_FAULT_REORDER,
	SV_FAULT_CORRUPT,
	SV_FAULT_DELAY,
	SV_FAULT_PARTITION,
	SV_FAULT_LINK,
	SV_FAULT_CALL,
	SV_FAULT_COMPLETION,
	SV_FAULT_PORT_DOWN,
	SV_FAULT_QP_FATAL,
	SV_FAULT_DEVICE_FATAL,
	SV_FAULT_DEVICE_REMOVAL,
	SV_FAULT_ADDR_CHANGE,
	SV_FAULT_KIND_COUNT
};

/* As the process sees it. For a partition, out is from `a` to `b`. */
enum sv_direction {
	SV_OUT = 1 << 0,
	SV_IN = 1 << 1,
};

struct sv_rule {
	enum sv_fault_kind kind;
	char text[SV_RULE_TEXT_SIZE];

	/* What it applies to. Zero selects everything. */
	uint32_t qp_number;
	uint32_t qp_ordinal; /* 1 for the first QP that the process creates. */
	uint32_t opcodes;    /* Bit N selects enum sv_opcode N, in any service. */
	const struct sv_failable *call;
	char device[IBV_SYSFS_NAME_MAX];
	bool has_peer;
	union ibv_gid peer;
	union ibv_gid a; /* The two sides of a partition. */
	union ibv_gid b;
	unsigned int directions; /* Of enum sv_direction; never zero. */

	/* Which of those it strikes: the `nth` alone, each `stride`th, or else each by chance. */
	uint64_t nth;
	uint64_t stride;
	double probability;

	/* In nanoseconds. `after` counts from when the rule is added. */
	uint64_t after;
	uint64_t duration; /* Of the rule, or SV_NEVER. Or of each held packet's wait. */
	uint64_t period;   /* From one beginning to the next, or 0. */

	/* Of a link. */
	uint64_t rate; /* Bits a second, or 0 for no limit. */
	uint64_t delay;
	uint64_t jitter;
	uint64_t queue; /* Bytes. */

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

/* False, with an error that lists the devices, if the rule names another. */
bool sv_rule_check_device(const struct sv_rule *rule, const struct sv_config *config,
			  struct sv_rule_error *error);
/* Parses and checks the rules in the settings, into room for SV_MAX_RULES. */
int sv_rules_of_settings(struct sv_rule *rules, const struct sv_config *config,
			 struct sv_rule_error *error);

bool sv_rule_selects_device(const struct sv_rule *rule, const char *name);
bool sv_rule_selects_peer(const struct sv_rule *rule, const union ibv_gid *gid);
bool sv_rule_selects_qp(const struct sv_rule *rule, uint32_t number, uint32_t ordinal);

/* In these three, `age` is the time since the rule first began. */
bool sv_rule_is_in_force(const struct sv_rule *rule, uint64_t age);
/* Whether its time is up. That of an event which happens once is up as soon as it begins. */
bool sv_rule_is_over(const struct sv_rule *rule, uint64_t age);
/* How long until it next begins or ends, or SV_NEVER. */
uint64_t sv_rule_next_change(const struct sv_rule *rule, uint64_t age);

static inline bool sv_fault_is_of_packets(enum sv_fault_kind kind)
{
	return kind <= SV_FAULT_LINK;
}

static inline bool sv_fault_holds_packets(enum sv_fault_kind kind)
{
	return kind == SV_FAULT_DELAY || kind == SV_FAULT_REORDER;
}

static inline bool sv_fault_is_event(enum sv_fault_kind kind)
{
	return kind >= SV_FAULT_PORT_DOWN;
}

/* It happens, and leaves no state that could be healed. */
static inline bool sv_fault_is_instant(enum sv_fault_kind kind)
{
	return kind == SV_FAULT_QP_FATAL || kind == SV_FAULT_ADDR_CHANGE;
}

#endif
