/* The subcommands, and how they report failure. */
#ifndef SV_CLI_COMMAND_H
#define SV_CLI_COMMAND_H

#include "base/compiler.h"

/* Beside EXIT_SUCCESS and EXIT_FAILURE. The last three are the shell's. */
enum sv_exit_status {
	SV_EXIT_USAGE = 2, /* A wrong option, value or file. */
	SV_EXIT_CANNOT_EXECUTE = 126,
	SV_EXIT_NOT_FOUND = 127,
	SV_EXIT_SIGNALED = 128, /* Plus the signal's number. */
};

/* Each takes its own name as argv[0], and returns the exit status. */
int sv_command_run(int argc, char **argv);
int sv_command_test(int argc, char **argv);
int sv_command_status(int argc, char **argv);
int sv_command_inject(int argc, char **argv);
int sv_command_clear(int argc, char **argv);
int sv_command_doctor(int argc, char **argv);

/* Becomes the command. If it cannot, it complains and returns the exit status. */
int sv_execute(char **command);

/* Writes "softverbs: TEXT" on stderr as one line, with control characters escaped. */
SV_PRINTF(1) void sv_complain(const char *format, ...);

/* Complains, and gives `status`. */
#define sv_fail(status, ...) (sv_complain(__VA_ARGS__), (status))

#endif
