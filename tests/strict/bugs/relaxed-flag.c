/*
 * deepseek-ai/DeepEP#40: a flag is written after its data, in a region with relaxed ordering.
 * Fixed: register it without.
 */
#include "pair.h"

int main(int argc, char **argv)
{
	split(argc, argv);

	struct conn *c = join(MAKE(.more_access = bug ? IBV_ACCESS_RELAXED_ORDERING : 0));
	const volatile uint8_t *flag = c->buf + 8192;

	for (int round = 1; round <= 20; round++) {
		if (peer) {
			memset(c->buf, round, 4096);
			post(c, IBV_WR_RDMA_WRITE, 1, 0, 4096, 0, 0);
			post(c, IBV_WR_RDMA_WRITE, 2, 0, 1, 8192, SIGNALED);
			good_wc(c);
		} else {
			while (*flag != round)
				sched_yield();
			T(all(c->buf, 4096, round));
		}
		meet();
	}
	return finish();
}
