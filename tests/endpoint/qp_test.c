/* Connecting queue pairs without the connection manager. The xrc example covers XRC. */
#include <endian.h>

#include "fixture.h"

#define GRH_SIZE 40
#define MESSAGE_SIZE 200

/* The group only lends its PD and memory, and frees them. */
struct station {
	struct ibv_mr *mr;
	struct ibv_qp *qp;
	struct sve_qp_config config;
	struct sve_qp_address peer;
};

static void destroy_qp_and_cq(void *arg)
{
	struct ibv_qp *qp = arg;
	struct ibv_cq *cq = qp->send_cq;

	expect_ok(ibv_destroy_qp(qp));
	expect_ok(ibv_destroy_cq(cq));
}

static void open_station(struct station *station, enum ibv_qp_type type)
{
	station->mr = made(sve_group_alloc(open_group(NULL), NULL, REGION_SIZE, ALL_ACCESS));

	struct ibv_cq *cq = must(ibv_create_cq(station->mr->context, 4, NULL, NULL, 0));
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = type
	};

	station->qp = must(ibv_create_qp(station->mr->pd, &init));
	peer_defer(destroy_qp_and_cq, station->qp);
	succeeds(sve_qp_config_init(&station->config, station->mr->context, 1, SVE_ANY_GID));
}

static void swap_addresses(struct station *station)
{
	const struct sve_qp_address mine = sve_qp_get_address(station->qp, &station->config);

	peer_exchange(peer_other(), &mine, &station->peer, sizeof(mine));
}

static void send_message(const struct station *station)
{
	struct ibv_sge buffer = sve_slice(station->mr, 0, MESSAGE_SIZE);
	struct ibv_send_wr wr = { .sg_list = &buffer,
				  .num_sge = 1,
				  .opcode = IBV_WR_SEND,
				  .send_flags = IBV_SEND_SIGNALED };
	struct ibv_send_wr *refused;

	if (station->qp->qp_type == IBV_QPT_UD) {
		wr.wr.ud.ah =
			made(sve_qp_create_ah(station->mr->pd, &station->config, &station->peer));
		wr.wr.ud.remote_qpn = be32toh(station->peer.qp_num);
		wr.wr.ud.remote_qkey = be32toh(station->peer.qkey);
	}
	fill_pattern(station->mr->addr, MESSAGE_SIZE, 7);
	expect_ok(ibv_post_send(station->qp, &wr, &refused));
	expect_success(station->qp->send_cq, 0);
	if (wr.wr.ud.ah)
		expect_ok(ibv_destroy_ah(wr.wr.ud.ah));
}

static void a_message_crosses(int rank)
{
	const enum ibv_qp_type type = (enum ibv_qp_type)scenario_param();
	struct station station;

	open_station(&station, type);
	swap_addresses(&station);
	if (rank == CLIENT) {
		succeeds(sve_qp_to_rts(station.qp, &station.config, &station.peer));
		barrier();
		send_message(&station);
		return;
	}

	struct ibv_sge buffer = sve_slice(station.mr, 0, REGION_SIZE);
	struct ibv_recv_wr wr = { .sg_list = &buffer, .num_sge = 1 };
	struct ibv_recv_wr *refused;

	succeeds(sve_qp_to_init(station.qp, &station.config));
	expect_state(station.qp, IBV_QPS_INIT);
	expect_ok(ibv_post_recv(station.qp, &wr, &refused));
	succeeds(sve_qp_to_rtr(station.qp, &station.config,
			       type == IBV_QPT_UD ? NULL : &station.peer));
	expect_state(station.qp, IBV_QPS_RTR);
	barrier();
	expect_success(station.qp->recv_cq, 0);
	expect_pattern((uint8_t *)station.mr->addr + (type == IBV_QPT_UD ? GRH_SIZE : 0),
		       MESSAGE_SIZE, 7);
}

static void the_lower_mtu_and_read_depth_win(int rank)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;
	struct station station;

	open_station(&station, IBV_QPT_RC);
	if (rank == SERVER)
		station.config.path_mtu = IBV_MTU_512;
	station.config.max_dest_rd_atomic = rank == SERVER ? 2 : 4;
	swap_addresses(&station);
	succeeds(sve_qp_to_rts(station.qp, &station.config, &station.peer));

	expect_ok(
		ibv_query_qp(station.qp, &attr, IBV_QP_PATH_MTU | IBV_QP_MAX_QP_RD_ATOMIC, &init));
	assert_int_equal(attr.path_mtu, IBV_MTU_512);
	assert_int_equal(attr.max_rd_atomic, rank == SERVER ? 4 : 2);
}

static void bad_input_is_refused_with_its_cause(int rank)
{
	const struct sve_qp_address blank = { 0 };
	struct sve_qp_config other;
	struct station station;

	(void)rank;
	open_station(&station, IBV_QPT_RC);
	swap_addresses(&station);
	fails(sve_qp_config_init(&other, station.mr->context, 99, SVE_ANY_GID), EINVAL, "port 99");
	fails(sve_qp_config_init(&other, station.mr->context, 1, 256), EINVAL, "GID index is 256");
	fails(sve_qp_to_rts(station.qp, &station.config, NULL), EINVAL, "NULL");
	fails(sve_qp_to_rts(station.qp, &station.config, &blank), EINVAL, "did not come from");
	gives_null(sve_qp_create_ah(station.mr->pd, &station.config, &blank), EINVAL,
		   "did not come");
	expect_state(station.qp, IBV_QPS_RESET);

	other = station.config;
	other.port = 99;
	fails(sve_qp_to_rts(station.qp, &other, &station.peer), EINVAL, "from RESET to INIT");
	succeeds(sve_qp_to_rts(station.qp, &station.config, &station.peer));
	fails(sve_qp_to_rtr(station.qp, &station.config, &station.peer), EINVAL, "is in RTS");
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO_WITH(a_message_crosses, 2, IBV_QPT_RC),
		SCENARIO_WITH(a_message_crosses, 2, IBV_QPT_UC),
		SCENARIO_WITH(a_message_crosses, 2, IBV_QPT_UD),
		SCENARIO(the_lower_mtu_and_read_depth_win, 2),
		SCENARIO(bad_input_is_refused_with_its_cause, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
