#include "cli/like.h"

#include <stdlib.h>

#include "cli/command.h"
#include "cli/environment.h"
#include "config/option.h"

static bool export_values(const struct sv_config *config)
{
	char *values = NULL;
	size_t size;
	FILE *stream = open_memstream(&values, &size);

	if (stream)
		sv_attributes_write(config, stream);

	bool done = stream && fclose(stream) == 0
			    ? sv_environment_set(SV_LIKE_VALUES_VARIABLE, values)
			    : sv_fail(false, "--like: %m");

	free(values);
	return done;
}

bool sv_like_read(struct sv_like *like)
{
	const char *path = sv_option_value(SV_OPTION_LIKE);
	const char *name = sv_option_value(SV_OPTION_NAME);
	struct sv_config config;
	struct sv_reason reason;

	if (!path)
		return true;
	(void)snprintf(like->path, sizeof(like->path), "%s", path);
	sv_config_defaults(&config);
	if (name)
		(void)snprintf(config.name, sizeof(config.name), "%s", name);
	if (!sv_devinfo_apply_file(&config, path, &like->report, &reason))
		return sv_fail(false, "--like %.600s: %s", path, reason.text);
	unsetenv(sv_options[SV_OPTION_LIKE].variable);
	return export_values(&config);
}

static void report_shortfall(const struct sv_log *log, const char *flag,
			     const struct sv_shortfall *shortfall)
{
	if (shortfall->changed.text[0])
		sv_log(log, SV_LOG_WARN, "%s: beyond what softverbs can do, so the device has %s",
		       flag, shortfall->changed.text);
	if (shortfall->off.text[0])
		sv_log(log, SV_LOG_WARN, "%s: not supported, so left off: %s", flag,
		       shortfall->off.text);
}

static void report_set(const struct sv_log *log)
{
	const char *list = sv_option_value(SV_OPTION_SET);
	struct sv_shortfall shortfall = { 0 };
	struct sv_config trial;
	struct sv_reason reason;

	sv_config_defaults(&trial);
	if (list && sv_attributes_apply(&trial, list, &shortfall, &reason))
		report_shortfall(log, "--set", &shortfall);
}

void sv_like_report(const struct sv_like *like, const struct sv_config *config,
		    const struct sv_log *log)
{
	const struct sv_devinfo_report *report = &like->report;

	if (report->others.text[0])
		sv_log(log, SV_LOG_WARN,
		       "--like: %s has several devices; using %s (line %u); --name chooses "
		       "another: %s",
		       like->path, report->device, report->line, report->others.text);
	if (report->cut_short)
		sv_log(log, SV_LOG_WARN,
		       "--like: %s ends before the port of %s; what it lacks keeps its default",
		       like->path, report->device);
	if (report->infiniband && config->port.link_layer != IBV_LINK_LAYER_INFINIBAND)
		sv_log(log, SV_LOG_WARN,
		       "--like: the port stays RoCE; --set link_layer=InfiniBand "
		       "makes it like the file's, on this host only");
	report_shortfall(log, "--like", &report->shortfall);
	report_set(log);
}

static void print_choices(const struct sv_attribute *attribute)
{
	const struct sv_choice *choices = attribute->choices;

	for (const struct sv_choice *choice = choices; choice->name; choice++)
		if (sv_choice_find(choices, choice->name) == choice)
			printf("%s%s", choice == choices ? "" : ", ", choice->name);
}

int sv_like_print_keys(void)
{
	static const char *const takes[] = {
		[SV_ATTRIBUTE_LIMIT] = "a number up to the default",
		[SV_ATTRIBUTE_MASK] = "a number, with some of the default's bits",
		[SV_ATTRIBUTE_FEATURE] = "0 to turn it off",
		[SV_ATTRIBUTE_ID] = "a number",
		[SV_ATTRIBUTE_GUID] = "a GUID; zero derives one from the port",
		[SV_ATTRIBUTE_TEXT] = "text",
	};
	struct sv_config defaults;
	struct sv_attribute_text text;

	sv_config_defaults(&defaults);
	printf("%-27s %-20s %s\n", "KEY", "DEFAULT", "TAKES");
	for (const struct sv_attribute *attribute = sv_attributes; attribute->key; attribute++) {
		printf("%-27s %-20s ", attribute->key,
		       sv_attribute_format(&defaults, attribute, &text));
		if (attribute->choices && attribute->kind != SV_ATTRIBUTE_MASK)
			print_choices(attribute);
		else
			printf("%s", takes[attribute->kind]);
		putchar('\n');
	}
	return EXIT_SUCCESS;
}
