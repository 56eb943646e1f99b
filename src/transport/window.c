#include "transport/window.h"

enum {
	FIRST_SIZE = 128 * 1024,
	LEAST_SIZE = 32 * 1024,
	GROWTH_DIVISOR = 16,
	CAUTION = 64 * 1024 * 1024,
};

void sv_window_init(struct sv_window *window, uint32_t limit)
{
	*window = (struct sv_window){ .limit = SV_MAX(limit, LEAST_SIZE) };
	window->size = SV_MIN(FIRST_SIZE, window->limit);
	sv_list_init(&window->waiting);
}

static struct sv_qp *first_waiting(const struct sv_window *window)
{
	if (sv_list_is_empty(&window->waiting))
		return NULL;
	return sv_list_first(&window->waiting, struct sv_qp, requester.window_node);
}

uint32_t sv_window_room(struct sv_qp *qp, uint32_t least)
{
	struct sv_window *window = qp->window;
	const struct sv_qp *first = first_waiting(window);
	uint32_t room = window->size - SV_MIN(window->size, window->in_flight);

	if ((!first || first == qp) && (room >= least || !window->in_flight))
		return SV_MAX(room, least);
	if (!sv_list_is_linked(&qp->requester.window_node))
		sv_list_append(&window->waiting, &qp->requester.window_node);
	return 0;
}

static void set_charge(struct sv_qp *qp, uint32_t charge)
{
	struct sv_window *window = qp->window;
	struct sv_qp *first = first_waiting(window);

	window->in_flight += charge - qp->requester.charged;
	qp->requester.charged = charge;
	if (first && window->in_flight < window->size)
		sv_qp_wake(first);
}

void sv_window_recount(struct sv_qp *qp)
{
	set_charge(qp, sv_psn_span(qp->requester.unacked, qp->requester.next) << qp->mtu_shift);
}

void sv_window_leave(struct sv_qp *qp)
{
	sv_list_remove(&qp->requester.window_node);
	set_charge(qp, 0);
}

void sv_window_end_turn(struct sv_qp *qp)
{
	sv_list_remove(&qp->requester.window_node);
	sv_window_recount(qp);
}

void sv_window_grow(struct sv_window *window, uint32_t acknowledged)
{
	window->size = SV_MIN(window->size + acknowledged / GROWTH_DIVISOR, window->limit);
	window->caution -= SV_MIN(window->caution, acknowledged);
}

void sv_window_shrink(struct sv_window *window, bool certain)
{
	window->size = SV_MAX(window->size / 2, LEAST_SIZE);
	if (certain)
		window->caution = CAUTION;
}
