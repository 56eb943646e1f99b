/*
 * openucx/ucx#8239: the CQ is shorter than the send queue. Fixed: size it from the queues.
 */
#include "pair.h"

int main(int argc, char **argv)
{
	split(argc, argv);

	struct conn *c = join(MAKE(.depth = 64, .cqe = bug ? 32 : 128));

	for (int i = 0; i < 48; i++)
		post(c, IBV_WR_RDMA_WRITE, 1, 0, 64, 4096, SIGNALED);
	for (int i = 0; i < 48; i++)
		good_wc(c);
	return finish();
}
