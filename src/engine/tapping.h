/* Connects the tap to the engine's paths, and switches the hooks on that the settings need. */
#ifndef SV_ENGINE_TAPPING_H
#define SV_ENGINE_TAPPING_H

#include "engine/engine.h"

/* Takes the rules in the settings. False, with the reason, if one is wrong. */
bool sv_tapping_init(struct sv_process *process, struct sv_reason *reason);
void sv_tapping_init_engine(struct sv_engine *engine);
/* Joins the capture, unless that has been done. */
void sv_tapping_start(struct sv_process *process);
/* For each slot that an engine leases. */
void sv_tapping_add_sender(struct sv_engine *engine, uint16_t slot);

/* Adds all the rules in `text`, or none. */
bool sv_tapping_add_faults(struct sv_process *process, const char *text,
			   struct sv_rule_error *error);

/* These two stand in for the path and precede delivery, while SV_HOOK_PACKETS is set. */
enum sv_send_result sv_tapping_send(struct sv_path *path, const struct sv_outgoing *outgoing);
/* False if the packet is to be dropped. */
bool sv_tapping_receive(struct sv_engine *engine, const struct sv_incoming *incoming);

#endif
