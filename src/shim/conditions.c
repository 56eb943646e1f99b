#include "shim/conditions.h"

#include <stdlib.h>

#include "abi/instance.h"

static struct sv_conditions of_process(const struct sv_process *process)
{
	struct sv_conditions conditions = { 0 };

	for (unsigned int i = 0; i < process->device_count; i++) {
		conditions.down |= (uint32_t)process->devices[i]->port_cut << i;
		conditions.removed |= (uint32_t)process->devices[i]->removed << i;
	}
	return conditions;
}

static void add_own_rules(struct sv_conditions *conditions, const struct sv_config *config)
{
	struct sv_rule_error *error = malloc(sizeof(*error));
	struct sv_rule *rules = calloc(SV_MAX_RULES, sizeof(*rules));
	int count = rules && error ? sv_rules_of_settings(rules, config, error) : 0;

	for (int at = 0; at < count; at++) {
		const struct sv_rule *rule = &rules[at];

		for (unsigned int i = 0; i < config->device_count && !rule->after; i++) {
			if (!sv_rule_selects_device(rule, config->identities[i].name))
				continue;
			conditions->down |= (uint32_t)(rule->kind == SV_FAULT_PORT_DOWN) << i;
			conditions->removed |= (uint32_t)(rule->kind == SV_FAULT_DEVICE_REMOVAL)
					       << i;
		}
	}
	free(rules);
	free(error);
}

struct sv_conditions sv_conditions_here(struct sv_config *config)
{
	const struct sv_process *process = sv_instance_if_made();

	if (process && process->attends)
		return of_process(process);

	struct sv_conditions conditions = sv_conditions_of_host(config);

	if (!process && config->faults[0])
		add_own_rules(&conditions, config);
	return conditions;
}
