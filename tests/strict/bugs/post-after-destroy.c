/*
 * kvcache-ai/Mooncake#1903: one thread posts to a QP that another has destroyed. (Simplified: one
 * thread does both.) Fixed: destroy it afterwards.
 */
#include "pair.h"

int main(int argc, char **argv)
{
	split(argc, argv);

	struct conn *c = join(MAKE());

	if (peer) {
		T(!bug || !ibv_destroy_qp(c->qp));
		post(c, IBV_WR_RDMA_WRITE, 1, 0, 64, 4096, SIGNALED);
		good_wc(c);
	}
	return finish();
}
