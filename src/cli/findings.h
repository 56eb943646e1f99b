/* The command's side of --allow and --allow-file. */
#ifndef SV_CLI_FINDINGS_H
#define SV_CLI_FINDINGS_H

#include <stdbool.h>

/* For `--allow help`. Returns the exit status. */
int sv_findings_print_help(void);
/* On stderr, after a wrong rule. */
void sv_findings_print_names(void);

/*
 * Adds a suppression file's rules to the variable of --allow, or complains. So the file is read
 * only once, and may be a pipe.
 */
bool sv_findings_export_file(const char *path);
/* The same for the file that the variable of --allow-file names, if any. */
bool sv_findings_export_variable(void);

#endif
