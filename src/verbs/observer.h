/* Puts the misuse checker and the strict device into the data path; see device/observer.h. */
#ifndef SV_VERBS_OBSERVER_H
#define SV_VERBS_OBSERVER_H

#include "engine/engine.h"

/* If the settings ask for either. No lock may be held. Returns 0 or ENOMEM. */
int sv_observer_start(struct sv_process *process);

/* The rest needs the lock, and SV_HOOK_OBSERVER. */

/* Takes the oldest entry of a CQ that is not empty, as the program is to see it. */
struct sv_cqe sv_observer_take(struct sv_cq *cq);
/* Arms a CQ. It may release the lock meanwhile. */
void sv_observer_arm(struct sv_engine *engine, struct sv_cq *cq, enum sv_arming arming);

#endif
