#include "explain/finding.h"

#include <strings.h>

const struct sv_finding sv_findings[SV_FINDING_COUNT] = {
#define FINDING(constant, name, severity, ...) { name, SV_SEVERITY_##severity, __VA_ARGS__ },
#include "explain/finding_table.h"
#undef FINDING
};

const char *const sv_severity_names[SV_SEVERITY_COUNT] = { "error", "warning", "leak" };

enum sv_finding_id sv_finding_find(const char *name)
{
	enum sv_finding_id id = 0;

	while (id < SV_FINDING_COUNT && strcasecmp(name, sv_findings[id].name) != 0)
		id++;
	return id;
}
