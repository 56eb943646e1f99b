/* The processes' answers as the JSON document that `status --json` prints. */
#ifndef SV_CLI_STATUS_JSON_H
#define SV_CLI_STATUS_JSON_H

#include <jansson.h>

#include "host/survey.h"

/* Rates are taken against an `earlier` document, and are zero if that is NULL. */
json_t *sv_status_document(const struct sv_survey *survey, const json_t *earlier);

#endif
