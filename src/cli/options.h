/* Turns the flags of `run` into SOFTVERBS_* variables, and checks the settings that result. */
#ifndef SV_CLI_OPTIONS_H
#define SV_CLI_OPTIONS_H

#include "config/config.h"

/* In place of an exit status: nothing has ended the command yet. */
#define SV_PROCEED (-1)

/*
 * Exports the flags that start argv[1...], and reads the whole environment into `config`. Returns
 * SV_PROCEED, with the index of the first operand; or the exit status, after a complaint or after
 * --help, which prints `usage` and the options.
 */
int sv_options_read(int argc, char **argv, const char *usage, struct sv_config *config,
		    int *operand);

void sv_options_print_help(void);
int sv_print_version(void);

#endif
