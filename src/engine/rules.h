/*
 * Which fault rules a process has: those of its settings, those that are injected into it, and
 * those on the board. Needs all the locks.
 */
#ifndef SV_ENGINE_RULES_H
#define SV_ENGINE_RULES_H

#include "host/board.h"
#include "link/watch.h"
#include "tap/faults.h"

struct sv_process;

struct sv_following {
	struct sv_board board;
	struct sv_watch answer; /* To a knock that was not answered at once. */
	struct sv_watch door;
	struct sv_watch bell;
	bool has_news; /* The thread is to take all the locks, and follow. */
	uint64_t edition;
	uint32_t last_number; /* Of the postings that it has seen. */
};

/* Takes the rules in the settings. False, with the reason, if one is wrong. */
bool sv_rules_init(struct sv_process *process, struct sv_reason *reason);

/* Adds all the rules or, without room, none. */
bool sv_rules_add(struct sv_process *process, const struct sv_rule *rules, unsigned int count);
/* Removes the rule with a number, or with 0 all. Returns how many. */
unsigned int sv_rules_clear(struct sv_process *process, uint32_t number);

/*
 * Takes up the board, if there is one, and its changes. The first engine must be running.
 * `is_newcomer` says that it has only just started.
 */
void sv_rules_follow_board(struct sv_process *process, bool is_newcomer);
/* Whether a rule of its own or a board may have removed a device. */
bool sv_rules_may_remove_devices(const struct sv_process *process);
/* When the engines have closed. */
void sv_rules_leave_board(struct sv_process *process);

#endif
