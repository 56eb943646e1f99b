/* A program with the fault that its argument names, for the tests of the runner. */
#include <infiniband/verbs.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static void make_a_qp_too_deep_for_its_cq(struct ibv_pd *pd)
{
	struct ibv_cq *cq = ibv_create_cq(pd->context, 1, NULL, NULL, 0);
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .cap = { 64, 64, 1, 1, 0 }
	};

	ibv_create_qp(pd, &init);
}

int main(int argc, char **argv)
{
	const char *fault = argc > 1 ? argv[1] : "";
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = list ? ibv_open_device(list[0]) : NULL;

	if (!context)
		return 1;

	struct ibv_pd *pd = ibv_alloc_pd(context);

	if (!pd && strcmp(fault, "unchecked") == 0)
		(void)raise(SIGSEGV);
	if (!pd)
		return 1;
	if (strstr(fault, "finding") || strcmp(fault, "hang") == 0)
		make_a_qp_too_deep_for_its_cq(pd);
	if (strstr(fault, "killed"))
		(void)raise(SIGKILL);
	if (strstr(fault, "vanishing"))
		_exit(0);
	if (strcmp(fault, "hang") == 0)
		pause();
	if (strcmp(fault, "leak") != 0)
		ibv_dealloc_pd(pd);
	ibv_close_device(context);
	ibv_free_device_list(list);
	return 0;
}
