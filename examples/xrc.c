/*
 * Sends TEXT over XRC without the connection manager, from a child process to its parent, which
 * prints it. The two swap their addresses over a socket pair, as two hosts would over TCP.
 */
#include <endian.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <softverbs/endpoint.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SIZE 4096
#define TIMEOUT_S 10

struct side {
	int socket;
	struct ibv_context *device;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct ibv_xrcd *xrcd;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct sve_qp_config config;
	char buffer[SIZE];
};

static void *made(void *object, const char *what)
{
	if (!object)
		err(1, "cannot make %s", what);
	return object;
}

static void check(int error, const char *what)
{
	if (error)
		errx(1, "cannot %s: %s", what, strerror(error));
}

static void open_side(struct side *side)
{
	struct ibv_device **list = ibv_get_device_list(NULL);

	if (!list || !list[0])
		errx(1, "no RDMA device was found");
	side->device = made(ibv_open_device(list[0]), "a device context");
	ibv_free_device_list(list);
	side->pd = made(ibv_alloc_pd(side->device), "a PD");
	side->cq = made(ibv_create_cq(side->device, 2, NULL, NULL, 0), "a CQ");
	side->mr =
		made(ibv_reg_mr(side->pd, side->buffer, SIZE, IBV_ACCESS_LOCAL_WRITE), "a region");
	if (sve_qp_config_init(&side->config, side->device, 1, SVE_ANY_GID))
		errx(1, "%s", sve_last_error());
}

static void close_side(struct side *side)
{
	check(ibv_destroy_qp(side->qp), "destroy the QP");
	if (side->srq) {
		check(ibv_destroy_srq(side->srq), "destroy the SRQ");
		check(ibv_close_xrcd(side->xrcd), "close the XRC domain");
	}
	check(ibv_dereg_mr(side->mr), "deregister the region");
	check(ibv_destroy_cq(side->cq), "destroy the CQ");
	check(ibv_dealloc_pd(side->pd), "free the PD");
	check(ibv_close_device(side->device) ? errno : 0, "close the device");
}

static void exchange(const struct side *side, const void *mine, void *theirs, size_t size)
{
	if (send(side->socket, mine, size, MSG_NOSIGNAL) != (ssize_t)size ||
	    recv(side->socket, theirs, size, MSG_WAITALL) != (ssize_t)size)
		errx(1, "the other process has gone");
}

static void wait_for_other(const struct side *side)
{
	char token = 0;

	exchange(side, &token, &token, 1);
}

static struct sve_qp_address connect_side(struct side *side, struct ibv_qp_init_attr_ex *init)
{
	side->qp = made(ibv_create_qp_ex(side->device, init), "an XRC QP");

	const struct sve_qp_address mine = sve_qp_get_address(side->qp, &side->config);
	struct sve_qp_address peer;

	exchange(side, &mine, &peer, sizeof(peer));
	if (sve_qp_to_rts(side->qp, &side->config, &peer))
		errx(1, "%s", sve_last_error());
	wait_for_other(side);
	return peer;
}

static struct ibv_wc complete(const struct side *side)
{
	const time_t deadline = time(NULL) + TIMEOUT_S;
	struct ibv_wc wc;
	int count = 0;

	while (!count && time(NULL) < deadline)
		count = ibv_poll_cq(side->cq, 1, &wc);
	if (count != 1)
		errx(1, "no completion came");
	if (wc.status != IBV_WC_SUCCESS)
		errx(1, "%s", ibv_wc_status_str(wc.status));
	return wc;
}

static void send_text(struct side *side, const char *text)
{
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_XRC_SEND,
					    .send_cq = side->cq,
					    .cap = { .max_send_wr = 1, .max_send_sge = 1 },
					    .comp_mask = IBV_QP_INIT_ATTR_PD,
					    .pd = side->pd };
	const struct sve_qp_address peer = connect_side(side, &init);
	struct ibv_sge message = sve_slice(side->mr, 0, (uint32_t)strlen(text) + 1);
	struct ibv_send_wr wr = { .sg_list = &message,
				  .num_sge = 1,
				  .opcode = IBV_WR_SEND,
				  .send_flags = IBV_SEND_SIGNALED,
				  .qp_type.xrc.remote_srqn = be32toh(peer.srq_num) };
	struct ibv_send_wr *refused;

	memcpy(side->buffer, text, message.length);
	check(ibv_post_send(side->qp, &wr, &refused), "send");
	complete(side);
}

static void open_srq(struct side *side)
{
	struct ibv_xrcd_init_attr domain = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};

	side->xrcd = made(ibv_open_xrcd(side->device, &domain), "an XRC domain");

	struct ibv_srq_init_attr_ex init = {
		.attr = { .max_wr = 1, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = side->pd,
		.xrcd = side->xrcd,
		.cq = side->cq,
	};

	side->srq = made(ibv_create_srq_ex(side->device, &init), "an XRC SRQ");
	check(ibv_get_srq_num(side->srq, &side->config.srq_num), "get the SRQ's number");
}

static void receive_text(struct side *side)
{
	open_srq(side);

	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = side->xrcd };
	struct ibv_sge buffer = sve_slice(side->mr, 0, SIZE);
	struct ibv_recv_wr wr = { .sg_list = &buffer, .num_sge = 1 };
	struct ibv_recv_wr *refused;

	check(ibv_post_srq_recv(side->srq, &wr, &refused), "post a receive");
	connect_side(side, &init);
	printf("%.*s\n", (int)complete(side).byte_len, side->buffer);
}

int main(int argc, char **argv)
{
	struct side side = { 0 };
	int sockets[2];
	int status = 0;

	if (argc != 2 || strlen(argv[1]) >= SIZE)
		errx(2, "usage: xrc TEXT, of fewer than %d bytes", SIZE);
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, sockets))
		err(1, "socketpair");

	const pid_t child = fork();

	if (child < 0)
		err(1, "fork");
	side.socket = sockets[child ? 0 : 1];
	close(sockets[child ? 1 : 0]);

	open_side(&side);
	if (child)
		receive_text(&side);
	else
		send_text(&side, argv[1]);
	wait_for_other(&side);
	close_side(&side);
	if (child && waitpid(child, &status, 0) != child)
		err(1, "waitpid");
	return status ? 1 : 0;
}
