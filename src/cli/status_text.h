/* The status document, laid out for a terminal. */
#ifndef SV_CLI_STATUS_TEXT_H
#define SV_CLI_STATUS_TEXT_H

#include <jansson.h>
#include <stdio.h>

void sv_status_print(FILE *out, const json_t *document);

#endif
