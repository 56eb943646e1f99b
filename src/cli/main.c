/* The softverbs command: finds the subcommand. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/options.h"
#include "control/control.h"

static const struct command {
	const char *name;
	const char *arguments;
	const char *summary;
	int (*main)(int argc, char **argv);
} commands[] = {
	{ "run", "[OPTION...] [--] COMMAND [ARG...]",
	  "run COMMAND, which sees the device, as do its children", sv_command_run },
	{ "test", "[OPTION...] [--] COMMAND [ARG...]",
	  "find what would fail on a NIC, and say why; `test --help` has its own options",
	  sv_command_test },
	{ "status", "[--json] [--watch]",
	  "show each process's queue pairs, counters and last errors", sv_command_status },
	{ "inject", SV_INJECT_ARGUMENTS,
	  "add a fault to running processes; `inject --help` has the rules", sv_command_inject },
	{ "clear", SV_CLEAR_ARGUMENTS, "remove one fault or all, and heal what they did",
	  sv_command_clear },
	{ "doctor", "[OPTION...]",
	  "test and time the device, and say which fast paths this host allows",
	  sv_command_doctor },
};

void sv_complain(const char *format, ...)
{
	const struct sv_log log = { .level = SV_LOG_WARN };
	char text[1024];
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	sv_log(&log, SV_LOG_WARN, "%s", text);
}

static int print_help(void)
{
	printf("softverbs: an RDMA device for unmodified libibverbs and librdmacm programs\n\n"
	       "Usage:\n");
	for (size_t i = 0; i < SV_COUNT_OF(commands); i++)
		printf("  softverbs %s %s\n      %s\n", commands[i].name, commands[i].arguments,
		       commands[i].summary);
	printf("  softverbs --help | --version\n\nOptions of run, test and doctor:\n");
	sv_options_print_help();
	return EXIT_SUCCESS;
}

static int dispatch(int argc, char **argv)
{
	if (argc < 1)
		return sv_fail(SV_EXIT_USAGE,
			       "no command; the usage is `softverbs run -- PROGRAM`, "
			       "and `softverbs --help` has more");

	const char *name = argv[0];

	for (size_t i = 0; i < SV_COUNT_OF(commands); i++)
		if (strcmp(name, commands[i].name) == 0)
			return commands[i].main(argc, argv);
	if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0)
		return print_help();
	if (strcmp(name, "--version") == 0 || strcmp(name, "-V") == 0)
		return sv_print_version();
	if (name[0] == '-')
		return sv_fail(SV_EXIT_USAGE,
			       "unknown option '%s'; options follow their command, "
			       "as `softverbs --help` shows",
			       name);
	return sv_fail(SV_EXIT_USAGE,
		       "unknown command '%s'; a program is started with "
		       "`softverbs run -- PROGRAM`, and `softverbs --help` has more",
		       name);
}

int main(int argc, char **argv)
{
	int status = dispatch(argc - 1, argv + 1);

	if (fflush(stdout) != 0 || ferror(stdout))
		return sv_fail(EXIT_FAILURE, "cannot write the output: %m");
	return status;
}
