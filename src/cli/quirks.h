/* What the command says about the quirks of the strict device. */
#ifndef SV_CLI_QUIRKS_H
#define SV_CLI_QUIRKS_H

/* For --strict=help. Returns the exit status. */
int sv_quirks_print_help(void);
/* Follows the refusal of an unknown name, on stderr. */
void sv_quirks_print_names(void);

#endif
