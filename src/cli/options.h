/* Turns the flags of `run` into SOFTVERBS_* variables, and checks the settings that result. */
#ifndef SV_CLI_OPTIONS_H
#define SV_CLI_OPTIONS_H

#include "config/option.h"

/* In place of an exit status: nothing has ended the command yet. */
#define SV_PROCEED (-1)

#define SV_MAX_OWN_OPTIONS 8

/* An option that a command has beside those of `run`, and that the library never sees. */
struct sv_own_option {
	const char *flag;
	const char *variable;
	const char *argument; /* Its name in the help. */
	bool is_optional;     /* The argument, which is then "1" if left out. */
	const char *help;
};

struct sv_own_options {
	const struct sv_own_option *table;
	size_t count;
	/* Sees each flag of `run` that was given, in order. */
	void (*see)(struct sv_own_options *own, enum sv_option_id id, const char *value);
	const char *values[SV_MAX_OWN_OPTIONS]; /* From the flag or the variable, or NULL. */
};

/*
 * Exports the flags that start argv[1...], and reads the whole environment into `config`. Returns
 * SV_PROCEED, with the index of the first operand; or the exit status, after a complaint or after
 * --help, which prints `usage` and the options.
 */
int sv_options_read(int argc, char **argv, const char *usage, struct sv_config *config,
		    int *operand);

/* The same for a command that has options of its own. Their variables are unset once read. */
int sv_options_read_with(struct sv_own_options *own, int argc, char **argv, const char *usage,
			 struct sv_config *config, int *operand);

void sv_options_print_help(void);
void sv_options_print_own_help(const struct sv_own_option *table, size_t count);
int sv_print_version(void);

#endif
