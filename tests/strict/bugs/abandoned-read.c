/*
 * novitalabs/pegaflow#403: after a timeout, the destination of a READ goes back to its pool with
 * the READ still in flight. Fixed: flush the QP and drain it first.
 */
#include "pair.h"

int main(int argc, char **argv)
{
	split(argc, argv);

	struct conn *c = join(MAKE());

	if (peer) {
		post(c, IBV_WR_RDMA_READ, 1, 0, 4096, 0, SIGNALED);
		usleep(1000);
		if (!bug) {
			to_error(c);
			any_wc(c);
		}
		memset(c->buf, 9, 4096);
		usleep(1000);
		T(all(c->buf, 4096, 9));
	}
	return finish();
}
