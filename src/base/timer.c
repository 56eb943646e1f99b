#include "base/timer.h"

void sv_timers_init(struct sv_timers *timers)
{
	sv_list_init(&timers->started);
	timers->earliest = NULL;
}

void sv_timer_init(struct sv_timer *timer, void (*expire)(struct sv_timer *timer))
{
	*timer = (struct sv_timer){ .expire = expire };
	sv_list_init(&timer->started);
}

/* Joins two heaps, either of which may be empty, and returns the root. */
static struct sv_timer *meld(struct sv_timer *a, struct sv_timer *b)
{
	if (!a || !b)
		return a ? a : b;

	struct sv_timer *root = b->time < a->time ? b : a;
	struct sv_timer *child = root == a ? b : a;

	child->before = root;
	child->sibling = root->child;
	if (root->child)
		root->child->before = child;
	root->child = child;
	return root;
}

/* Joins a list of sibling heaps: in pairs from the left, then the pairs from the right. */
static struct sv_timer *meld_siblings(struct sv_timer *first)
{
	struct sv_timer *pairs = NULL;
	struct sv_timer *root = NULL;

	while (first) {
		struct sv_timer *second = first->sibling;
		struct sv_timer *rest = second ? second->sibling : NULL;
		struct sv_timer *pair = meld(first, second);

		pair->sibling = pairs;
		pairs = pair;
		first = rest;
	}
	while (pairs) {
		struct sv_timer *pair = pairs;

		pairs = pair->sibling;
		pair->sibling = NULL;
		root = meld(root, pair);
	}
	return root;
}

static void remove_from_heap(struct sv_timers *timers, struct sv_timer *timer)
{
	struct sv_timer *children = meld_siblings(timer->child);

	if (timer == timers->earliest) {
		timers->earliest = children;
		return;
	}
	if (timer->before->child == timer)
		timer->before->child = timer->sibling;
	else
		timer->before->sibling = timer->sibling;
	if (timer->sibling)
		timer->sibling->before = timer->before;
	timers->earliest = meld(timers->earliest, children);
}

void sv_timer_stop(struct sv_timers *timers, struct sv_timer *timer)
{
	if (!timer->running)
		return;
	timer->running = false;
	if (sv_list_is_linked(&timer->started))
		sv_list_remove(&timer->started);
	else
		remove_from_heap(timers, timer);
}

void sv_timer_start(struct sv_timers *timers, struct sv_timer *timer, uint64_t delay)
{
	sv_timer_stop(timers, timer);
	timer->time = delay;
	timer->running = true;
	sv_list_append(&timers->started, &timer->started);
}

void sv_timers_stamp(struct sv_timers *timers, uint64_t now)
{
	while (sv_timers_need_stamp(timers)) {
		struct sv_timer *timer =
			sv_container_of(sv_list_pop(&timers->started), struct sv_timer, started);

		timer->time += now;
		timer->child = NULL;
		timer->sibling = NULL;
		timers->earliest = meld(timers->earliest, timer);
	}
}

void sv_timers_expire(struct sv_timers *timers, uint64_t now)
{
	sv_timers_stamp(timers, now);
	while (timers->earliest && timers->earliest->time <= now) {
		struct sv_timer *timer = timers->earliest;

		sv_timer_stop(timers, timer);
		timer->expire(timer);
	}
	sv_timers_stamp(timers, now);
}

void sv_timers_clear(struct sv_timers *timers)
{
	sv_timers_stamp(timers, 0);
	while (timers->earliest)
		sv_timer_stop(timers, timers->earliest);
}
