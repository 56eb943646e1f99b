/* Listeners: ids that are bound to a port and turn clients into endpoints. */
#ifndef SVE_LISTENER_H
#define SVE_LISTENER_H

#include "objects.h"

/* Two steps, because the handler may still close a listener while a group winds down. */
void sv_listeners_stop(struct sve_group *group);
void sv_listeners_free(struct sve_group *group);

#endif
