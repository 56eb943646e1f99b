/* softverbs run: sets the environment, and becomes the command. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/debugging.h"
#include "cli/environment.h"
#include "cli/mount.h"
#include "cli/options.h"
#include "cli/preloadable.h"

#define USAGE "softverbs run [OPTION...] [--] COMMAND [ARG...]"

int sv_execute(char **command)
{
	execvp(command[0], command);
	if (errno != ENOENT)
		return sv_fail(SV_EXIT_CANNOT_EXECUTE, "cannot run %.600s: %m", command[0]);
	if (strchr(command[0], '/') && access(command[0], F_OK) == 0)
		return sv_fail(SV_EXIT_NOT_FOUND, "%.600s: its interpreter was not found",
			       command[0]);
	return sv_fail(SV_EXIT_NOT_FOUND, "%.600s: command not found", command[0]);
}

int sv_command_run(int argc, char **argv)
{
	struct sv_config config;
	int operand;
	int status = sv_options_read(argc, argv, USAGE, &config, &operand);

	if (status != SV_PROCEED)
		return status;
	if (operand == argc)
		return sv_fail(SV_EXIT_USAGE, "no command to run; usage: " USAGE);
	if (!sv_debugging_prepare(&config))
		return SV_EXIT_USAGE;
	if (!sv_environment_preload() || !sv_mount_view(&config))
		return EXIT_FAILURE;

	const struct sv_log log = { .level = config.log_level, .file = config.log_file };

	sv_warn_unless_preloadable(argv[operand], &log);
	return sv_execute(argv + operand);
}
