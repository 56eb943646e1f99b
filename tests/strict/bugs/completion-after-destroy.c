/*
 * spdk/spdk#3859: a QP is destroyed and its requests freed, while their flushed completions are in
 * a shared CQ. Fixed: drain first.
 */
#include "pair.h"

int main(int argc, char **argv)
{
	split(argc, argv);

	struct conn *c = join(MAKE());
	struct ibv_wc wc;

	for (int i = 0; i < 4; i++)
		receive(c, 1, 64 * (size_t)i, 64);
	to_error(c);
	for (int i = 0; i < 4 && !bug; i++)
		any_wc(c);
	T(!ibv_destroy_qp(c->qp));
	c->qp = NULL;
	T(ibv_poll_cq(c->cq, 1, &wc) == 0);
	return finish();
}
