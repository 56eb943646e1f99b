#include "check/report.h"

#include <errno.h>
#include <search.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "check/check.h"
#include "config/suppressions.h"
#include "explain/journal.h"

enum {
	TEXT_SIZE = 900
};

struct sighting {
	enum sv_finding_id id;
	struct sv_origin origins[SV_MAX_SITES];
	bool allowed;
	bool told;
};

void sv_reporter_init(struct sv_reporter *reporter)
{
	struct sv_reason ignored;

	sv_symbols_init(&reporter->symbols);
	sv_allowances_add_lines(&reporter->shipped, sv_shipped_suppressions, &ignored);
}

void sv_reporter_forked(struct sv_reporter *reporter)
{
	tdestroy(reporter->sightings, free);
	reporter->sightings = NULL;
	reporter->errors = 0;
}

struct sv_site sv_creation_of(const struct sv_object *object)
{
	static const char *const actions[SV_OBJECT_TYPE_COUNT] = {
		[SV_OBJECT_AH] = "the AH was created", [SV_OBJECT_QP] = "the QP was created",
		[SV_OBJECT_MW] = "the MW was created", [SV_OBJECT_SRQ] = "the SRQ was created",
		[SV_OBJECT_MR] = "the MR was created", [SV_OBJECT_CQ] = "the CQ was created",
		[SV_OBJECT_PD] = "the PD was created",
	};
	const char *action = actions[object->type];

	return (struct sv_site){ action ? action : "it was created", object->origin };
}

static bool rule_allows(const struct sv_allowance *rule, const struct sighting *sighting)
{
	if (rule->quirk != SV_QUIRK_COUNT ||
	    (rule->finding != sighting->id && rule->finding != SV_ANY_FINDING))
		return false;
	for (size_t i = 0; rule->library[0] && i < SV_MAX_SITES; i++)
		if (sv_origin_passes(sighting->origins[i], rule->library))
			return true;
	return !rule->library[0];
}

static bool set_allows(const struct sv_allowances *set, const struct sighting *sighting)
{
	for (unsigned int i = 0; i < set->count; i++)
		if (rule_allows(&set->rules[i], sighting))
			return true;
	return false;
}

static int compare_sightings(const void *left, const void *right)
{
	const struct sighting *a = left;
	const struct sighting *b = right;

	if (a->id != b->id)
		return a->id < b->id ? -1 : 1;
	return memcmp(a->origins, b->origins, sizeof(a->origins));
}

/* Returns the kept sighting that equals `sighting`, or that itself if memory is short. */
static struct sighting *recall(struct sv_device *device, struct sighting *sighting)
{
	struct sv_reporter *reporter = &device->checker->reporter;
	const struct sv_allowances *users = &device->config.allowances;
	struct sighting **kept = tfind(sighting, &reporter->sightings, compare_sightings);

	if (kept)
		return *kept;
	sighting->allowed = set_allows(users, sighting) ||
			    (!users->without_shipped && set_allows(&reporter->shipped, sighting));

	struct sighting *copy = malloc(sizeof(*copy));

	if (copy)
		*copy = *sighting;
	if (copy && tsearch(copy, &reporter->sightings, compare_sightings))
		return copy;
	free(copy);
	return sighting;
}

bool sv_check_allows(struct sv_device *device, enum sv_finding_id id, struct sv_origin origin)
{
	struct sighting sighting = { .id = id, .origins = { origin } };

	return device->checker && recall(device, &sighting)->allowed;
}

static void append_sites(struct sv_symbols *symbols, char text[TEXT_SIZE],
			 const struct sv_site *site, const struct sv_site *end)
{
	for (; site < end && site->action; site++) {
		size_t used = strlen(text);

		if (site->origin.stack)
			(void)snprintf(text + used, TEXT_SIZE - used, "; %s at %s", site->action,
				       sv_origin_text(symbols, site->origin));
	}
}

static enum sv_entry_kind kind_of(const struct sighting *sighting)
{
	static const enum sv_entry_kind kinds[SV_SEVERITY_COUNT] = {
		[SV_SEVERITY_ERROR] = SV_ENTRY_ERROR,
		[SV_SEVERITY_WARNING] = SV_ENTRY_WARNING,
		[SV_SEVERITY_LEAK] = SV_ENTRY_LEAK,
	};

	return sighting->allowed ? SV_ENTRY_ALLOWED : kinds[sv_findings[sighting->id].severity];
}

static void note(struct sv_device *device, const struct sighting *sighting,
		 const struct sv_sites *sites, const char *what)
{
	struct sv_symbols *symbols = &device->checker->reporter.symbols;
	char text[TEXT_SIZE];

	(void)snprintf(text, sizeof(text), "%s", what);
	append_sites(symbols, text, sites->list + 1, sites->list + SV_MAX_SITES);
	sv_journal_note(&device->log, kind_of(sighting), sv_findings[sighting->id].name,
			sv_origin_text(symbols, sites->list[0].origin), "%s", text);
}

static void tell(struct sv_device *device, const struct sighting *sighting,
		 const struct sv_sites *sites, const char *what)
{
	const struct sv_finding *finding = &sv_findings[sighting->id];
	enum sv_log_level level = sighting->allowed ? SV_LOG_INFO : SV_LOG_WARN;
	const char *label = finding->severity == SV_SEVERITY_WARNING ? "warning: " : "";
	char text[TEXT_SIZE];

	if (!sv_log_wants(&device->log, level))
		return;
	(void)snprintf(text, sizeof(text), "%s", what);
	append_sites(&device->checker->reporter.symbols, text, sites->list,
		     sites->list + SV_MAX_SITES);
	sv_log(&device->log, level, "check: %s%s%s%s [%s]", sighting->allowed ? "allowed: " : label,
	       text, finding->fix[0] ? "; " : "", finding->fix, finding->name);
}

SV_COLD void sv_check_report(struct sv_device *device, enum sv_finding_id id, struct sv_sites sites,
			     const char *format, ...)
{
	struct sighting fresh = { .id = id };
	char what[2 * SV_TEXT_SIZE];
	va_list arguments;
	int saved = errno;

	for (size_t i = 0; i < SV_MAX_SITES; i++)
		fresh.origins[i] = sites.list[i].origin;

	struct sighting *sighting = recall(device, &fresh);

	va_start(arguments, format);
	(void)vsnprintf(what, sizeof(what), format, arguments);
	va_end(arguments);
	device->checker->reporter.errors += kind_of(sighting) == SV_ENTRY_ERROR;
	if (device->log.journal)
		note(device, sighting, &sites, what);
	if (!sighting->told)
		tell(device, sighting, &sites, what);
	sighting->told = true;
	errno = saved;
}
