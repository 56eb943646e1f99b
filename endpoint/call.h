/* Prepared calls: requests or a poll, checked and built once and run many times. */
#ifndef SVE_CALL_H
#define SVE_CALL_H

#include "objects.h"

/* Frees the calls that an endpoint or a group still owns. */
void sv_calls_free(struct sv_calls *calls);

#endif
