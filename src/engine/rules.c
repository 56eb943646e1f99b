#include "engine/rules.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "engine/tapping.h"

/* Every holder of the board may be stopped. Its rules then come when one goes on. */
#define ANSWER_PATIENCE_MS 1000

_Static_assert(SV_POSTING_SIZE == SV_RULE_TEXT_SIZE, "a posting holds any rule");

static void take_effect(struct sv_process *process)
{
	sv_tapping_update_hooks(process);
	sv_outage_settle(process);
}

static struct sv_fault *add(struct sv_process *process, const struct sv_rule *rule, uint32_t number,
			    uint64_t added)
{
	struct sv_fault *fault = sv_faults_add(&process->faults, rule, number, added, sv_now());

	if (!fault)
		return NULL;
	sv_for_each_engine(engine, process)
		fault->late |= engine->shard.qps.count;
	sv_timeline_mark(&process->timeline, NULL, SV_MARK_FAULT, "inject %s", rule->text);
	return fault;
}

static void take_away(struct sv_process *process, struct sv_fault *fault)
{
	enum sv_fault_kind kind = fault->rule.kind;

	sv_timeline_mark(&process->timeline, NULL, SV_MARK_FAULT, "clear %s", fault->rule.text);
	sv_faults_remove(&process->faults, fault);
	if (sv_fault_holds_packets(kind) || kind == SV_FAULT_LINK)
		sv_for_each_engine(engine, process)
			sv_tap_release_all(&engine->tap);
}

bool sv_rules_add(struct sv_process *process, const struct sv_rule *rules, unsigned int count)
{
	uint64_t now = sv_now();

	if (count > sv_faults_room(&process->faults, now))
		return false;
	for (unsigned int i = 0; i < count; i++)
		add(process, &rules[i], 0, now);
	take_effect(process);
	return true;
}

unsigned int sv_rules_clear(struct sv_process *process, uint32_t number)
{
	unsigned int count = 0;

	sv_for_each_fault(fault, &process->faults) {
		if (number && fault->number != number)
			continue;
		take_away(process, fault);
		count++;
	}
	take_effect(process);
	return count;
}

static bool is_posted(const struct sv_sheet *sheet, uint32_t number)
{
	for (uint32_t i = 0; i < sheet->count; i++)
		if (sheet->postings[i].number == number)
			return true;
	return false;
}

/* A process is not told of events that were over before it came. */
static void skip_the_past(struct sv_fault *fault, uint64_t now)
{
	const struct sv_rule *rule = &fault->rule;

	if (now >= fault->start)
		fault->rounds = (rule->period ? (now - fault->start) / rule->period : 0) +
				!sv_fault_is_in_force(fault, now);
}

static void adopt(struct sv_process *process, const struct sv_posting *posting, bool is_newcomer)
{
	struct sv_rule_error error;
	struct sv_fault *fault = NULL;
	struct sv_rule rule;

	if (sv_rules_parse(&rule, 1, posting->rule, &error) == 1)
		fault = add(process, &rule, posting->number, posting->added);
	if (!fault) {
		sv_log(&process->devices[0]->log, SV_LOG_WARN,
		       "the fault %s is left out: " SV_TOO_MANY_RULES, posting->rule);
		return;
	}
	fault->is_shared = true;
	if (is_newcomer)
		skip_the_past(fault, sv_now());
}

static void read_board(struct sv_process *process, bool is_newcomer)
{
	struct sv_following *following = &process->following;
	struct sv_sheet *sheet = malloc(sizeof(*sheet));

	if (sheet && sv_board_read(&following->board, sheet) &&
	    sheet->edition != following->edition) {
		/* Its writer may have been killed before it rang. */
		sv_board_ring(&following->board);
		sv_for_each_fault(fault, &process->faults)
			if (fault->is_shared && !is_posted(sheet, fault->number))
				take_away(process, fault);
		for (uint32_t i = 0; i < sheet->count; i++)
			if (sheet->postings[i].number > following->last_number)
				adopt(process, &sheet->postings[i], is_newcomer);
		following->edition = sheet->edition;
		following->last_number = sheet->last_number;
		take_effect(process);
	}
	free(sheet);
}

static void on_knock(struct sv_watch *watch)
{
	sv_board_admit(&sv_container_of(watch, struct sv_following, door)->board);
}

static void on_bell(struct sv_watch *watch)
{
	struct sv_process *process = sv_container_of(watch, struct sv_process, following.bell);

	process->following.has_news = true;
	sv_engine_wake(process->engines[0]);
}

static void on_answer(struct sv_watch *watch)
{
	on_bell(&sv_container_of(watch, struct sv_following, answer)->bell);
}

/* True once the board is ours. */
static bool enter(struct sv_process *process)
{
	struct sv_following *following = &process->following;
	struct sv_watcher *watcher = &process->engines[0]->watcher;
	bool has_knocked = following->answer.fd >= 0;

	if (!has_knocked && (following->answer.fd = sv_board_knock()) < 0)
		return false;

	int error = sv_board_enter(&following->board, following->answer.fd,
				   has_knocked ? 0 : ANSWER_PATIENCE_MS);

	if (error == EAGAIN && (has_knocked || !sv_watcher_add(watcher, &following->answer)))
		return false;
	sv_watcher_close_watch(watcher, &following->answer);
	if (error)
		return false;
	following->door.fd = following->board.door;
	following->bell.fd = following->board.bell;
	sv_watcher_add(watcher, &following->door);
	sv_watcher_add(watcher, &following->bell);
	return true;
}

void sv_rules_follow_board(struct sv_process *process, bool is_newcomer)
{
	int saved = errno;

	process->following.has_news = false;
	if (process->following.board.door >= 0 || enter(process))
		read_board(process, is_newcomer);
	errno = saved;
}

bool sv_rules_may_remove_devices(const struct sv_process *process)
{
	int connection = sv_board_knock();
	bool has_board = connection >= 0;

	sv_fd_close(&connection);
	return has_board || sv_faults_have(&process->faults, SV_FAULT_DEVICE_REMOVAL);
}

static void reset(struct sv_following *following)
{
	*following = (struct sv_following){
		.board = SV_NO_BOARD,
		.answer = { .fd = -1, .ready = on_answer, .on_edges = true },
		.door = { .ready = on_knock, .on_edges = true },
		.bell = { .ready = on_bell, .on_edges = true },
	};
}

void sv_rules_leave_board(struct sv_process *process)
{
	struct sv_following *following = &process->following;

	sv_fd_close(&following->answer.fd);
	sv_board_close(&following->board);
	reset(following);
	sv_for_each_fault(fault, &process->faults)
		if (fault->is_shared)
			sv_faults_remove(&process->faults, fault);
	take_effect(process);
}

bool sv_rules_init(struct sv_process *process, struct sv_reason *reason)
{
	struct sv_device *device = process->devices[0];
	const struct sv_config *config = &device->config;
	struct sv_faults *faults = &process->faults;
	struct sv_rule rules[SV_MAX_RULES];
	struct sv_rule_error error;
	int count = sv_rules_of_settings(rules, config, &error);

	if (count < 0)
		return sv_misconfigured(reason, "SOFTVERBS_FAULT: %.180s", error.text);
	reset(&process->following);
	faults->seed = config->has_seed ? config->seed : sv_random_next(&device->random);
	sv_rules_add(process, rules, (unsigned int)count);
	/* `run` would have chosen a seed, and said so. */
	if (count && !config->has_seed)
		sv_log(&device->log, SV_LOG_WARN, "injecting faults with SOFTVERBS_SEED=%" PRIu64,
		       faults->seed);
	return true;
}
