/* Several devices in a process. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/pair.h"

static void have_devices(const char *count)
{
	expect_ok(setenv("SOFTVERBS_DEVICES", count, 1));
}

static void each_device_has_its_own_identity(void)
{
	union ibv_gid gids[16];
	int count;

	have_devices("16");

	struct ibv_device **list = must(ibv_get_device_list(&count));

	assert_int_equal(count, 16);
	assert_null(list[count]);
	for (int i = 0; i < count; i++) {
		struct ibv_context *context = must(ibv_open_device(list[i]));
		char name[16];

		(void)snprintf(name, sizeof(name), "soft%d", i);
		assert_string_equal(ibv_get_device_name(context->device), name);
		assert_int_equal(access(list[i]->ibdev_path, R_OK), 0);
		expect_ok(ibv_query_gid(context, 1, 0, &gids[i]));
		for (int earlier = 0; earlier < i; earlier++) {
			assert_memory_not_equal(&gids[earlier], &gids[i], sizeof(gids[i]));
			assert_int_not_equal(ibv_get_device_guid(list[earlier]),
					     ibv_get_device_guid(list[i]));
		}
		expect_ok(ibv_close_device(context));
	}
	ibv_free_device_list(list);
}

static void any_two_reach_each_other_across_processes(int rank)
{
	struct side side;

	have_devices(rank == REQUESTER ? "2" : "4");
	side_open_connected(&side, &(struct side_options){ .type = scenario_param(),
							   .device = rank == REQUESTER ? 1 : 3 });
	expect_send_works(&side, 1000);
}

static void two_devices_of_one_process_reach_each_other(void)
{
	struct side from, to;

	have_devices("2");
	side_open(&from, &(struct side_options){ .type = scenario_param() });
	side_open(&to, &(struct side_options){ .type = scenario_param(), .device = 1 });
	side_join(&from, &to);
	fill_pattern(from.buffer, 1000, 7);
	post_recv(&to, 1, 0, 2000);
	post_send(&from, IBV_WR_SEND, 2, 0, 1000);
	expect_success(to.recv_cq, 1);
	expect_success(from.send_cq, 2);
	expect_pattern(to.buffer + receive_header_size(&to), 1000, 7);
}

static void a_qp_is_not_reached_by_the_gid_of_another_device(void)
{
	struct side from, to;

	have_devices("2");
	side_open(&from, NULL);
	side_open(&to, &(struct side_options){ .device = 1 });
	from.remote = to.local;
	from.remote.gid = from.local.gid;

	struct ibv_qp_attr attr = side_attr(&from);

	attr.timeout = HASTY_TIMEOUT;
	qp_advance(from.qp, &attr, IBV_QPS_RTS);
	post_send(&from, IBV_WR_RDMA_WRITE, 1, 0, 8);
	expect_wc(from.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	if (over_shared_memory())
		expect_log("[wrong-device]");
}

static void objects_of_one_device_do_not_serve_another(void)
{
	struct side first, second;
	struct ibv_send_wr *bad;

	have_devices("2");
	side_open_looped(&first, &(struct side_options){ .type = IBV_QPT_UD });
	side_open_looped(&second, &(struct side_options){ .type = IBV_QPT_UD, .device = 1 });

	struct ibv_qp_init_attr init = { .send_cq = second.send_cq,
					 .recv_cq = second.recv_cq,
					 .qp_type = IBV_QPT_RC };
	struct ibv_sge sge = side_sge(&second, 0, 8);
	struct ibv_send_wr wr = side_wr(&second, IBV_WR_SEND, 1, &sge, 0);

	assert_null(ibv_create_qp(first.pd, &init));
	expect_log("this context has no CQ");
	expect_errno(ibv_post_send(first.qp, &wr, &bad), EINVAL);
	expect_log("the address handle is soft1's");
	wr.wr.ud.ah = first.ah;
	post_wr(&first, &wr);
	expect_wc(first.send_cq, 1, IBV_WC_LOC_PROT_ERR);
	expect_log("[unknown-key]");
}

static void an_imported_context_is_on_the_device_of_its_descriptor(void)
{
	have_devices("3");

	struct ibv_context *opened = open_device_at(2);
	struct ibv_context *imported = must(ibv_import_device(dup(opened->cmd_fd)));

	assert_ptr_equal(imported->device, opened->device);
	expect_ok(ibv_close_device(imported));
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SOLO(each_device_has_its_own_identity),
		FOR_ALL_TYPES(any_two_reach_each_other_across_processes),
		SOLO_WITH(two_devices_of_one_process_reach_each_other, IBV_QPT_RC),
		SOLO_WITH(two_devices_of_one_process_reach_each_other, IBV_QPT_UD),
		SOLO(a_qp_is_not_reached_by_the_gid_of_another_device),
		SOLO(objects_of_one_device_do_not_serve_another),
		SOLO(an_imported_context_is_on_the_device_of_its_descriptor),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
