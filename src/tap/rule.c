#include "tap/rule.h"

#include <string.h>

#include "base/clock.h"
#include "packet/packet.h"

bool sv_rule_selects_device(const struct sv_rule *rule, const char *name)
{
	return !rule->device[0] || strcmp(rule->device, name) == 0;
}

bool sv_rule_selects_peer(const struct sv_rule *rule, const union ibv_gid *gid)
{
	return !rule->has_peer || (gid && sv_gid_equal(&rule->peer, gid));
}

bool sv_rule_selects_qp(const struct sv_rule *rule, uint32_t number, uint32_t ordinal)
{
	if (rule->qp_number)
		return rule->qp_number == number;
	if (rule->qp_ordinal)
		return rule->qp_ordinal == ordinal;
	/* A lost CM datagram costs seconds, so chance strikes those only on request. */
	return number != SV_GSI_QPN || rule->kind == SV_FAULT_PARTITION ||
	       rule->kind == SV_FAULT_LINK;
}

static uint64_t spell_of(const struct sv_rule *rule)
{
	if (sv_fault_is_instant(rule->kind))
		return 0;
	return sv_fault_holds_packets(rule->kind) ? SV_NEVER : rule->duration;
}

static uint64_t phase_of(const struct sv_rule *rule, uint64_t age)
{
	return rule->period ? age % rule->period : age;
}

bool sv_rule_is_in_force(const struct sv_rule *rule, uint64_t age)
{
	return phase_of(rule, age) < spell_of(rule);
}

bool sv_rule_is_over(const struct sv_rule *rule, uint64_t age)
{
	return !rule->period && !sv_rule_is_in_force(rule, age);
}

uint64_t sv_rule_next_change(const struct sv_rule *rule, uint64_t age)
{
	if (sv_rule_is_in_force(rule, age) && spell_of(rule) != SV_NEVER)
		return spell_of(rule) - phase_of(rule, age);
	return rule->period ? rule->period - phase_of(rule, age) : SV_NEVER;
}
