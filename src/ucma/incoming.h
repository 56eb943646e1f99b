/* Turns what the CM reports into ids, events and explanations. */
#ifndef SV_UCMA_INCOMING_H
#define SV_UCMA_INCOMING_H

#include "cm/cm.h"

enum sv_cm_verdict sv_ucma_on_request(struct sv_connection *connection, const struct sv_mad *mad);
void sv_ucma_on_event(struct sv_connection *connection, const struct sv_cm_event *event);

#endif
