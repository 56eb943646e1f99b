#include "cli/options.h"

#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/environment.h"
#include "cli/findings.h"
#include "cli/like.h"
#include "cli/quirks.h"
#include "config/option.h"
#include "host/port.h"

/* getopt_long() returns a letter, or an option's id plus this. */
#define FIRST_ID 256
#define FIRST_OWN_ID (FIRST_ID + SV_OPTION_COUNT)

/* What the command line had for one option. */
struct given {
	const char *value;    /* The last, or NULL. */
	const char *replaced; /* An earlier one that differs and has no effect, or NULL. */
};

static void print_option(const char *flag, const char *argument, bool is_optional, const char *help)
{
	int width =
		printf(is_optional ? "  --%s[=%s]" : "  --%s %s", flag, argument ? argument : "");

	printf("%s%*s%s\n", width < 20 ? "" : "\n", width < 20 ? 20 - width : 20, "", help);
}

void sv_options_print_help(void)
{
	for (const struct sv_option *option = sv_options; option < sv_options + SV_OPTION_COUNT;
	     option++)
		print_option(option->flag, option->argument, option->form == SV_FORM_OPTIONAL,
			     option->help);
	printf("\nEach option has a variable too: SOFTVERBS_LOG_FILE for --log-file, and so on.\n"
	       "Without --netdev, --addr or --no-shm the device reaches this host only.\n");
}

void sv_options_print_own_help(const struct sv_own_option *table, size_t count)
{
	for (size_t i = 0; i < count; i++)
		print_option(table[i].flag, table[i].argument, table[i].is_optional, table[i].help);
}

int sv_print_version(void)
{
	printf("softverbs %s\n", SV_VERSION);
	return EXIT_SUCCESS;
}

static int export_flag(enum sv_option_id id, const char *value)
{
	const struct sv_option *option = &sv_options[id];
	struct sv_config trial;
	struct sv_reason reason;

	if (!*value)
		return sv_fail(SV_EXIT_USAGE, "--%s needs a value (%s), and was given an empty one",
			       option->flag, option->argument);
	if (id == SV_OPTION_SET && strcmp(value, "help") == 0)
		return sv_like_print_keys();
	if (id == SV_OPTION_STRICT && strcmp(value, "help") == 0)
		return sv_quirks_print_help();
	if (id == SV_OPTION_ALLOW && strcmp(value, "help") == 0)
		return sv_findings_print_help();
	if (id == SV_OPTION_ALLOW_FILE)
		return sv_findings_export_file(value) ? SV_PROCEED : SV_EXIT_USAGE;

	/* The file of --like is read later, and only once. */
	sv_config_defaults(&trial);
	if (id != SV_OPTION_LIKE && !option->apply(&trial, value, &reason)) {
		sv_complain("--%s: %s", option->flag, reason.text);
		if (id == SV_OPTION_STRICT)
			sv_quirks_print_names();
		if (id == SV_OPTION_ALLOW && reason.cause == SV_CAUSE_NOT_FOUND)
			sv_findings_print_names();
		return SV_EXIT_USAGE;
	}

	bool done = option->form == SV_FORM_LIST
			    ? sv_environment_append(option->variable, ";", value)
			    : sv_environment_set(option->variable, value);

	return done ? SV_PROCEED : EXIT_FAILURE;
}

static int refuse_flag(const struct sv_own_options *own, int code, const char *word)
{
	if (optopt >= FIRST_OWN_ID)
		return sv_fail(SV_EXIT_USAGE, "--%s needs a value (%s)",
			       own->table[optopt - FIRST_OWN_ID].flag,
			       own->table[optopt - FIRST_OWN_ID].argument);

	const struct sv_option *option = optopt >= FIRST_ID ? &sv_options[optopt - FIRST_ID] : NULL;

	if (option && code == ':')
		return sv_fail(SV_EXIT_USAGE, "--%s needs a value (%s)", option->flag,
			       option->argument);
	if (option)
		return sv_fail(SV_EXIT_USAGE, "--%s takes no value", option->flag);
	return sv_fail(SV_EXIT_USAGE, "unknown option '%s'; `softverbs --help` lists the options",
		       word);
}

static int print_usage(const struct sv_own_options *own, const char *usage)
{
	printf("Usage: %s\n\nOptions:\n", usage);
	sv_options_print_own_help(own->table, own->count);
	sv_options_print_help();
	return EXIT_SUCCESS;
}

static void add_own_flags(struct sv_own_options *own, struct option *flags)
{
	for (size_t i = 0; i < own->count; i++) {
		const struct sv_own_option *option = &own->table[i];
		const char *value = getenv(option->variable);

		flags[i] = (struct option){ option->flag,
					    option->is_optional ? optional_argument
								: required_argument,
					    NULL, FIRST_OWN_ID + (int)i };
		own->values[i] = value && *value ? value : NULL;
		unsetenv(option->variable);
	}
}

static void note_flag(struct given *given, const struct sv_option *option, const char *value)
{
	bool adds = option->form == SV_FORM_LIST || option == &sv_options[SV_OPTION_ALLOW_FILE];

	if (given->value && !adds && strcmp(given->value, value) != 0)
		given->replaced = given->value;
	given->value = value;
}

static int argument_of(const struct sv_option *option)
{
	if (option->form == SV_FORM_OPTIONAL)
		return optional_argument;
	return option->form == SV_FORM_SWITCH ? no_argument : required_argument;
}

/* In `--strict QUIRK -- PROGRAM` the quirk would be taken for the program. */
static bool is_detached_list(const char *word)
{
	struct sv_config trial = { 0 };
	struct sv_reason reason;

	/* `true` and `yes` are programs too. */
	return word && word[0] != '-' &&
	       (strcmp(word, "help") == 0 || sv_quirk_find(word) < SV_QUIRK_COUNT ||
		(strchr(word, ',') && sv_options[SV_OPTION_STRICT].apply(&trial, word, &reason)));
}

static int export_flags(struct sv_own_options *own, int argc, char **argv, const char *usage,
			struct given given[SV_OPTION_COUNT])
{
	struct option flags[SV_OPTION_COUNT + SV_MAX_OWN_OPTIONS + 3] = {
		[SV_OPTION_COUNT] = { "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
	};
	int status = SV_PROCEED;

	for (int id = 0; id < SV_OPTION_COUNT; id++)
		flags[id] = (struct option){ sv_options[id].flag, argument_of(&sv_options[id]),
					     NULL, FIRST_ID + id };
	add_own_flags(own, flags + SV_OPTION_COUNT + 2);
	while (status == SV_PROCEED) {
		const char *word = argv[optind];
		int code = getopt_long(argc, argv, "+:hV", flags, NULL);

		if (code == -1)
			break;
		if (code == 'h')
			return print_usage(own, usage);
		if (code == 'V')
			return sv_print_version();
		if (code < FIRST_ID)
			return refuse_flag(own, code, word);
		/* In `--pcap -- PROGRAM` the value was forgotten. */
		if (optarg && strcmp(optarg, "--") == 0) {
			optopt = code;
			return refuse_flag(own, ':', word);
		}
		if (code >= FIRST_OWN_ID) {
			own->values[code - FIRST_OWN_ID] = optarg ? optarg : "1";
			continue;
		}

		enum sv_option_id id = (enum sv_option_id)(code - FIRST_ID);

		if (id == SV_OPTION_STRICT && !optarg && is_detached_list(argv[optind]))
			return sv_fail(
				SV_EXIT_USAGE,
				"--strict takes its value after an equals sign: --strict=%.200s",
				argv[optind]);
		note_flag(&given[id], &sv_options[id], optarg ? optarg : "1");
		status = export_flag(id, given[id].value);
		if (own->see)
			own->see(own, id, given[id].value);
	}
	return status;
}

/* --netdev and --addr answer one question, so either flag overrides both variables. */
static void drop_overridden(const struct given given[SV_OPTION_COUNT])
{
	if (given[SV_OPTION_NETDEV].value && !given[SV_OPTION_ADDR].value)
		unsetenv(sv_options[SV_OPTION_ADDR].variable);
	if (given[SV_OPTION_ADDR].value && !given[SV_OPTION_NETDEV].value)
		unsetenv(sv_options[SV_OPTION_NETDEV].variable);
}

static bool make_paths_absolute(void)
{
	for (enum sv_option_id id = 0; id < SV_OPTION_COUNT; id++) {
		const char *path = sv_option_value(id);
		char absolute[PATH_MAX];
		struct sv_reason reason;

		if (!path || sv_options[id].form != SV_FORM_PATH)
			continue;
		if (!sv_absolute_path(absolute, path, &reason))
			return sv_fail(false, "--%s: %s", sv_options[id].flag, reason.text);
		if (!sv_environment_set(sv_options[id].variable, absolute))
			return false;
	}
	return true;
}

static bool check_log_file(const char *path)
{
	if (!path[0])
		return true;

	int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_CLOEXEC, 0666);

	if (fd < 0)
		return sv_fail(false, "--log-file: cannot write %s: %m", path);
	close(fd);
	return true;
}

static bool check_port(const struct sv_config *config, const struct sv_log *log, bool *on_loopback)
{
	struct sv_port port = { 0 };
	struct sv_reason reason;

	if (!sv_port_read(&port, config, &reason))
		return sv_fail(false, "%s", reason.text);
	if (!port.active)
		sv_log(log, SV_LOG_WARN, "%s is down, and so is the port until it comes up",
		       port.netdev);
	else if (!port.gids[0].valid)
		sv_log(log, SV_LOG_WARN, "%s has no IP address, so the port has no GID yet",
		       port.netdev);
	*on_loopback = strcmp(port.netdev, "lo") == 0;
	return true;
}

static bool check_ports(const struct sv_config *first, const struct sv_log *log)
{
	bool on_loopback[SV_MAX_DEVICES] = { false };
	struct sv_config config;

	for (unsigned int index = 0; index < first->device_count; index++) {
		sv_config_for_device(&config, first, index);
		if (!check_port(&config, log, &on_loopback[index]))
			return false;
		if (!on_loopback[0] && config.has_addr && sv_device_of_loopback(&config.addr))
			sv_log(log, SV_LOG_WARN,
			       "%s has only a loopback address, and reaches no other host; "
			       "--device gives each device a netdev= or an addr=",
			       config.name);
	}
	return true;
}

static void report_replaced(const struct given given[SV_OPTION_COUNT], const struct sv_log *log)
{
	for (enum sv_option_id id = 0; id < SV_OPTION_COUNT; id++)
		if (given[id].replaced)
			sv_log(log, SV_LOG_WARN,
			       "--%s takes one value, so '%.300s' replaces '%.300s'",
			       sv_options[id].flag, given[id].value, given[id].replaced);
}

static bool load_settings(struct sv_config *config, const struct given given[SV_OPTION_COUNT])
{
	struct sv_like like = { 0 };
	struct sv_reason reason;

	if (!sv_like_read(&like) || !sv_findings_export_variable() || !make_paths_absolute())
		return false;
	if (!sv_config_from_environment(config, &reason))
		return sv_fail(false, "%s", reason.text);

	const struct sv_log log = { .level = config->log_level, .file = config->log_file };

	if (!check_log_file(config->log_file) || !check_ports(config, &log))
		return false;
	report_replaced(given, &log);
	sv_like_report(&like, config, &log);
	return true;
}

int sv_options_read_with(struct sv_own_options *own, int argc, char **argv, const char *usage,
			 struct sv_config *config, int *operand)
{
	struct given given[SV_OPTION_COUNT] = { 0 };
	int status = export_flags(own, argc, argv, usage, given);

	if (status != SV_PROCEED)
		return status;
	*operand = optind;
	drop_overridden(given);
	return load_settings(config, given) ? SV_PROCEED : SV_EXIT_USAGE;
}

int sv_options_read(int argc, char **argv, const char *usage, struct sv_config *config,
		    int *operand)
{
	return sv_options_read_with(&(struct sv_own_options){ 0 }, argc, argv, usage, config,
				    operand);
}
