/*
 * Writes to three `store` nodes through a rail failure, a partition and a flapping port, kills one,
 * and reads every acknowledged write back from the others.
 *
 *   softverbs run -- store_test ./store [QUORUM]
 *
 * Node N is 127.0.N.1 on rail a and 127.0.N.2 on rail b, for N from 1.
 */
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <softverbs/control.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
	NODES = 3,
	KEYS = 65536,
	PHASE_MS = 1500,
	PAUSE_US = 2000,
	MOST_TRIES = 60,
	SKIPPED = 77
};

struct cluster {
	pid_t pids[NODES];
	FILE *orders[NODES];
	FILE *answers[NODES];
	bool acknowledged[KEYS];
	unsigned int keys;
};

static long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void start_node(struct cluster *cluster, int node, char *program, char *quorum)
{
	char self[] = { (char)('0' + node), '\0' };
	char devices[96];
	int in[2];
	int out[2];

	if (pipe(in) || pipe(out) || fcntl(in[1], F_SETFD, FD_CLOEXEC) ||
	    fcntl(out[0], F_SETFD, FD_CLOEXEC) || (cluster->pids[node] = fork()) < 0)
		err(1, "cannot start a node");
	if (!cluster->pids[node]) {
		(void)snprintf(devices, sizeof(devices),
			       "name=rail_a,addr=127.0.%d.1;name=rail_b,addr=127.0.%d.2", node + 1,
			       node + 1);
		if (setenv("SOFTVERBS_DEVICE", devices, 1) == 0 && dup2(in[0], STDIN_FILENO) >= 0 &&
		    dup2(out[1], STDOUT_FILENO) >= 0)
			execl(program, program, quorum, self, "127.0.1.1:7500", "127.0.1.2:7500",
			      "127.0.2.1:7500", "127.0.2.2:7500", "127.0.3.1:7500",
			      "127.0.3.2:7500", NULL);
		err(1, "cannot run %s", program);
	}
	close(in[0]);
	close(out[1]);
	cluster->orders[node] = fdopen(in[1], "w");
	cluster->answers[node] = fdopen(out[0], "r");
}

static unsigned long value_of(unsigned int key)
{
	return key * 7919UL + 1;
}

/* Gives the key's value, or -1 if the node has no quorum. */
static long ask(const struct cluster *cluster, int node, const char *verb, unsigned int key)
{
	char answer[64];

	if (fprintf(cluster->orders[node], "%s %u %lu\n", verb, key, value_of(key)) < 0 ||
	    fflush(cluster->orders[node]) || !fgets(answer, sizeof(answer), cluster->answers[node]))
		errx(1, "node %d has ended", node + 1);
	return answer[0] == 'o' ? strtol(answer + 3, NULL, 10) : -1;
}

static long insist(const struct cluster *cluster, int node, unsigned int key)
{
	for (int tries = 0; tries < MOST_TRIES; tries++) {
		long value = ask(cluster, node, "get", key);

		if (value >= 0)
			return value;
	}
	errx(1, "node %d finds no quorum", node + 1);
}

static void control(const char *command)
{
	if (softverbs_control(command) < 0)
		err(1, "%s", command);
}

/* Writes through each node in turn while the rules are in force. */
static void run_phase(struct cluster *cluster, const char *name, const char *command)
{
	unsigned int taken[NODES] = { 0 };
	unsigned int refused = 0;

	for (int node = 0; node < NODES; node++)
		insist(cluster, node, 0);
	if (command)
		control(command);
	for (long end = now_ms() + PHASE_MS; now_ms() < end && cluster->keys + NODES <= KEYS;) {
		for (int node = 0; node < NODES; node++) {
			bool is_taken = ask(cluster, node, "put", cluster->keys) >= 0;

			cluster->acknowledged[cluster->keys++] = is_taken;
			taken[node] += is_taken;
			refused += !is_taken;
		}
		usleep(PAUSE_US);
	}
	control("clear --all");
	printf("%-14s acknowledged by each node: %4u %4u %4u   refused: %u\n", name, taken[0],
	       taken[1], taken[2], refused);
	(void)fflush(stdout);
}

int main(int argc, char **argv)
{
	static struct cluster cluster;
	unsigned int acknowledged = 0;
	unsigned int lost = 0;

	if (argc < 2 || argc > 3)
		errx(2, "usage: softverbs run -- store_test STORE [QUORUM]");
	if (softverbs_control("clear --all") < 0 && errno == ENOSYS)
		errx(SKIPPED, "this device has no fault control, so the test is skipped");
	for (int node = 0; node < NODES; node++)
		start_node(&cluster, node, argv[1], argc > 2 ? argv[2] : "2");

	run_phase(&cluster, "healthy", NULL);
	run_phase(&cluster, "rail failure", "inject --all port-down:dev=rail_a");
	run_phase(&cluster, "flapping port",
		  "inject --all port-down:dev=rail_b,for=150ms,every=300ms");
	run_phase(
		&cluster, "partition",
		"inject --all partition:a=127.0.1.1,b=127.0.2.1; partition:a=127.0.1.2,b=127.0.2.2;"
		"partition:a=127.0.1.1,b=127.0.3.1; partition:a=127.0.1.2,b=127.0.3.2");

	kill(cluster.pids[0], SIGKILL);
	for (unsigned int key = 0; key < cluster.keys; key++) {
		acknowledged += cluster.acknowledged[key];
		lost += cluster.acknowledged[key] &&
			insist(&cluster, 1 + (int)(key % 2), key) != (long)value_of(key);
	}
	printf("without node 1: %u of %u acknowledged writes are lost\n", lost, acknowledged);
	for (int node = 0; node < NODES; node++) {
		(void)fclose(cluster.orders[node]);
		(void)fclose(cluster.answers[node]);
		waitpid(cluster.pids[node], NULL, 0);
	}
	return lost || !acknowledged;
}
