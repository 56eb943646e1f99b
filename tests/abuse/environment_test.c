/* The device in bare and fenced-in places: no home, no /dev/shm, a pod, no network. */
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/pair.h"

#define NOBODY 65534

static void expect_traffic_works(void)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UD, IBV_QPT_XRC_SEND };

	for (size_t i = 0; i < COUNT_OF(types); i++) {
		struct side side;

		side_open_connected(&side, &(struct side_options){ .type = types[i] });
		expect_send_works(&side, types[i] == IBV_QPT_UD ? 4096 : 60000);
		barrier();
		if (peer_rank() == REQUESTER && types[i] != IBV_QPT_UD) {
			fill_bytes(side.buffer, 60000, 0);
			post_send(&side, IBV_WR_RDMA_READ, 1, 0, 60000);
			expect_success(side.send_cq, 1);
			expect_pattern(side.buffer, 60000, 60000);
		}
	}
}

static const char *command(void)
{
	return must(getenv("SOFTVERBS"));
}

static void it_needs_no_environment(int rank)
{
	/* Only one end has lost its home, and the two must still find each other. */
	if (rank == RESPONDER)
		peer_restart_under((const char *[]){
			"env", "-u", "HOME", "-u", "XDG_RUNTIME_DIR", "-u", "TMPDIR", "-u", "USER",
			"-u", "LD_PRELOAD", "-u", "PATH", command(), "run", "--", NULL });
	assert_int_equal(access("/sys/class/infiniband/soft0/ports/1", R_OK), 0);
	expect_traffic_works();
}

static void it_needs_no_privilege(int rank)
{
	(void)rank;
	if (setgroups(0, NULL) || setgid(NOBODY) || setuid(NOBODY))
		peer_skip("this user cannot become another");
	expect_traffic_works();
}

static void require_namespaces(void)
{
	/* A library built with a sanitizer cannot be loaded into the system's programs. */
	unsetenv("LD_PRELOAD");
	pid_t child = fork();
	int status;

	if (child == 0) {
		execlp("unshare", "unshare", "--mount", "--pid", "--fork", "--mount-proc", "true",
		       NULL);
		_exit(EXIT_FAILURE);
	}
	if (waitpid(child, &status, 0) != child || status)
		peer_skip("mount and PID namespaces are not allowed here");
}

static void it_needs_no_dev_shm(int rank)
{
	(void)rank;
	require_namespaces();
	peer_restart_under((const char *[]){ "unshare", "--mount", "sh", "-c",
					     "mount -t tmpfs -o ro none /dev/shm && exec \"$@\"",
					     "sh", command(), "run", "--", NULL });
	assert_int_equal(access("/dev/shm", W_OK), -1);
	expect_traffic_works();
}

/* Each has its own files, IPC and pids, and the same pid as the other. */
static void the_containers_of_a_pod_find_each_other(int rank)
{
	static const char script[] =
		"mount -t tmpfs none /dev/shm && mount -t tmpfs -o mode=700 none \"$0\" && "
		"XDG_RUNTIME_DIR=$0 TMPDIR=$0 exec \"$@\"";

	(void)rank;
	require_namespaces();
	peer_restart_under((const char *[]){ "unshare", "--mount", "--ipc", "--pid", "--kill-child",
					     "--mount-proc", "sh", "-c", script,
					     scenario_directory(), command(), "run", "--", NULL });
	assert_int_equal(getpid(), 1);
	expect_traffic_works();
}

/* From here on, asking for any socket but a unix or netlink one kills the process. */
static void forbid_network_sockets(void)
{
	struct sock_filter program[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 4),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AF_UNIX, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AF_NETLINK, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	const struct sock_fprog filter = { COUNT_OF(program), program };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
		peer_skip("seccomp filters are not available");
}

static void the_filter_catches_a_network_option(void)
{
	pid_t child = fork();
	int status;

	if (child == 0) {
		struct side side;

		forbid_network_sockets();
		setenv("SOFTVERBS_NO_SHM", "1", 1);
		side_open_looped(&side, NULL);
		_exit(EXIT_SUCCESS);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFSIGNALED(status));
	assert_int_equal(WTERMSIG(status), SIGSYS);
}

static void no_network_socket_is_opened_without_a_network_option(int rank)
{
	/* From the range that is reserved for documentation. */
	static const union ibv_gid elsewhere = { .raw = { [10] = 0xff, 0xff, 192, 0, 2, 1 } };
	static const union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };
	struct ibv_qp_attr attr;
	struct side side;
	int error;

	forbid_network_sockets();
	peer_restart_under((const char *[]){ command(), "run", "--", NULL });
	expect_traffic_works();

	side_open(&side,
		  &(struct side_options){ .type = rank == REQUESTER ? IBV_QPT_RC : IBV_QPT_UD });
	if (rank == RESPONDER) {
		expect_ok(ibv_attach_mcast(side.qp, &group, 0));
		return;
	}
	side.remote.gid = elsewhere;
	attr = side_attr(&side);
	attr.timeout = HASTY_TIMEOUT;
	qp_advance(side.qp, &attr, IBV_QPS_INIT);
	attr.qp_state = IBV_QPS_RTR;
	error = ibv_modify_qp(side.qp, &attr, required_mask(IBV_QPT_RC, IBV_QPS_RTR));
	if (!error) {
		qp_advance(side.qp, &attr, IBV_QPS_RTS);
		post_send(&side, IBV_WR_SEND, 1, 0, 8);
		expect_wc(side.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
	}
	expect_log("--netdev");
}

static void closed_standard_descriptors_stay_free(int rank)
{
	(void)rank;
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	expect_traffic_works();
	/* A daemon reopens them later, and counts on getting these numbers. */
	assert_int_equal(dup(STDERR_FILENO), STDIN_FILENO);
	assert_int_equal(dup(STDERR_FILENO), STDOUT_FILENO);
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		SCENARIO(it_needs_no_environment, 2),
		SCENARIO(it_needs_no_privilege, 2),
		SCENARIO(it_needs_no_dev_shm, 2),
		SCENARIO(the_containers_of_a_pod_find_each_other, 2),
		SCENARIO(no_network_socket_is_opened_without_a_network_option, 2),
		SOLO(the_filter_catches_a_network_option),
		SCENARIO(closed_standard_descriptors_stay_free, 2),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
