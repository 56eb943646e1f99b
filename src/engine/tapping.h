/* Connects the tap to the engine's paths, and switches the hooks on that the settings need. */
#ifndef SV_ENGINE_TAPPING_H
#define SV_ENGINE_TAPPING_H

#include "engine/engine.h"

/* Takes the rules in the settings. False, with the reason, if one is wrong. */
bool sv_tapping_init(struct sv_process *process, struct sv_reason *reason);
void sv_tapping_init_engine(struct sv_engine *engine);
/* Joins the capture, the timeline and the board, unless that has been done. */
void sv_tapping_start(struct sv_process *process);
/* Leaves the first two, once the engines have closed; see sv_rules_leave_board(). */
void sv_tapping_stop(struct sv_process *process);
/* For each slot that an engine leases. */
void sv_tapping_add_sender(struct sv_engine *engine, uint16_t slot);

/* Follows a change of the rules. */
void sv_tapping_update_hooks(struct sv_process *process);

/* These two stand in for the path and for delivery, while SV_HOOK_PACKETS is set. */
enum sv_send_result sv_tapping_send(struct sv_path *path, const struct sv_outgoing *outgoing);
void sv_tapping_receive(struct sv_engine *engine, const struct sv_incoming *incoming);

#endif
