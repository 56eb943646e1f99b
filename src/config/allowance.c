#include "config/allowance.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "config/text_file.h"

#define BLANKS " \t\r\n"

/* Cuts the blanks off both ends. */
static char *trim(char *text)
{
	text += strspn(text, BLANKS);

	size_t length = strlen(text);

	while (length && strchr(BLANKS, text[length - 1]))
		length--;
	text[length] = '\0';
	return text;
}

static bool read_library(struct sv_allowance *rule, char *condition, struct sv_reason *reason)
{
	const char *key = trim(strsep(&condition, "="));
	const char *path = condition ? trim(condition) : "";
	const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;

	if (strcasecmp(key, "in") != 0 || !name[0])
		return sv_misconfigured(reason, "the colon must be followed by in=LIBRARY");
	if (strpbrk(name, BLANKS "\"':"))
		return sv_misconfigured(
			reason, "'%.60s' is not one library's name; a comment starts with #", name);
	if (strlen(name) >= sizeof(rule->library))
		return sv_misconfigured(reason, "the library's name is longer than %zu bytes",
					sizeof(rule->library) - 1);
	memcpy(rule->library, name, strlen(name) + 1);
	return true;
}

static bool keep(struct sv_allowances *set, const struct sv_allowance *rule,
		 struct sv_reason *reason)
{
	for (unsigned int i = 0; i < set->count; i++)
		if (memcmp(&set->rules[i], rule, sizeof(*rule)) == 0)
			return true;
	if (set->count == SV_MAX_ALLOWANCES)
		return sv_misconfigured(reason, "there are more rules than the limit of %d",
					SV_MAX_ALLOWANCES);
	set->rules[set->count++] = *rule;
	return true;
}

static bool add_rule(struct sv_allowances *set, char *text, struct sv_reason *reason)
{
	const char *name = trim(strsep(&text, ":"));
	struct sv_allowance rule = { .finding = (uint8_t)sv_finding_find(name),
				     .quirk = (uint8_t)sv_quirk_find(name) };

	if (!name[0] && !text)
		return true;
	if (strcasecmp(name, "none") == 0 && !text) {
		set->without_shipped = true;
		return true;
	}
	if (rule.finding == SV_ANY_FINDING && rule.quirk == SV_QUIRK_COUNT &&
	    strcasecmp(name, "all") != 0)
		return sv_because(reason, SV_CAUSE_NOT_FOUND,
				  "there is no finding '%.60s'; `--allow help` describes them",
				  name);
	return (!text || read_library(&rule, text, reason)) && keep(set, &rule, reason);
}

static bool add_rules(struct sv_allowances *set, char *list, struct sv_reason *reason)
{
	while (list)
		if (!add_rule(set, strsep(&list, ",;"), reason))
			return false;
	return true;
}

static bool add_line(struct sv_allowances *set, char *line, struct sv_reason *reason)
{
	line = trim(strsep(&line, "#"));
	if (strncasecmp(line, "version ", strlen("version ")) != 0)
		return add_rules(set, line, reason);
	line = trim(line + strlen("version "));
	return strcmp(line, SV_ALLOWANCE_FILE_VERSION) == 0 ||
	       sv_misconfigured(reason, "the file is of version %.20s, and only %s is known", line,
				SV_ALLOWANCE_FILE_VERSION);
}

static bool add_lines(struct sv_allowances *set, char *text, struct sv_reason *reason)
{
	struct sv_reason detail;

	for (unsigned int number = 1; text; number++)
		if (!add_line(set, strsep(&text, "\n"), &detail))
			return sv_because(reason, detail.cause, "line %u: %s", number, detail.text);
	return true;
}

/* Parsing cuts the text up, so it works on a copy. */
static bool add_copy(struct sv_allowances *set, const char *text, struct sv_reason *reason,
		     bool (*add)(struct sv_allowances *, char *, struct sv_reason *))
{
	char *copy = strdup(text);
	bool done = copy ? add(set, copy, reason) : sv_misconfigured(reason, "%m");

	free(copy);
	return done;
}

bool sv_allowances_add(struct sv_allowances *set, const char *list, struct sv_reason *reason)
{
	return add_copy(set, list, reason, add_rules);
}

bool sv_allowances_add_lines(struct sv_allowances *set, const char *text, struct sv_reason *reason)
{
	return add_copy(set, text, reason, add_lines);
}

bool sv_allowances_add_file(struct sv_allowances *set, const char *path, struct sv_reason *reason)
{
	char *text = sv_text_file_read(path, reason);
	bool done = text && add_lines(set, text, reason);

	free(text);
	return done;
}

uint64_t sv_allowances_spare(const struct sv_allowances *set, const char *program)
{
	uint64_t quirks = 0;

	for (const struct sv_allowance *rule = set->rules; rule < set->rules + set->count; rule++)
		if (rule->quirk != SV_QUIRK_COUNT &&
		    (!rule->library[0] || fnmatch(rule->library, program, 0) == 0))
			quirks |= SV_QUIRK_BIT(rule->quirk);
	return quirks;
}

static const char *subject_of(const struct sv_allowance *rule)
{
	if (rule->quirk != SV_QUIRK_COUNT)
		return sv_quirks[rule->quirk].name;
	return rule->finding == SV_ANY_FINDING ? "all" : sv_findings[rule->finding].name;
}

void sv_allowances_write(const struct sv_allowances *set, FILE *stream)
{
	if (set->without_shipped)
		(void)fputs("none;", stream);
	for (const struct sv_allowance *rule = set->rules; rule < set->rules + set->count; rule++)
		(void)fprintf(stream, "%s%s%s;", subject_of(rule), rule->library[0] ? ":in=" : "",
			      rule->library);
}
