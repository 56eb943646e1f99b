/*
 * One node of a store that is replicated on three, each with two rails.
 *
 *   store QUORUM SELF ADDRESS...    two HOST:PORT for each node, one for each rail
 *
 * It reads "put KEY VALUE" and "get KEY" on stdin, and answers "ok VALUE" or "unavailable". Either
 * asks a quorum for the key's latest version, and then stores a version at a quorum. Both steps can
 * be repeated without harm, so failing over is only asking again on the other rail.
 */
#include <err.h>
#include <inttypes.h>
#include <poll.h>
#include <softverbs/endpoint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
	NODES = 3,
	RAILS = 2,
	KEYS = 65536,
	RECEIVES = 16,
	ASK_AGAIN_MS = 20,
	CONNECT_MS = 100,
	GIVE_UP_MS = 500,
};

struct record {
	uint64_t version; /* Its remainder by NODES is the node that wrote it. */
	uint64_t value;
};

/* Asks to keep the record if it is newer, or answers with the one that is kept. */
struct message {
	uint64_t round;
	uint32_t key;
	uint32_t is_answer;
	struct record record;
};

/* Our connection to one node on one rail. That node has another to us. */
struct link {
	struct sve_endpoint *endpoint;
	uint64_t tried_at;
	int node;
	int rail;
};

struct node {
	struct sve_group *group;
	char **addresses;
	int self;
	int quorum;
	struct link links[NODES][RAILS];
	int rails[NODES]; /* On which each answered last. */
	struct record records[KEYS];

	uint64_t round;
	unsigned int answered; /* A bit for each node. */
	struct record newest;
};

static uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static struct record keep_newer(struct record *kept, struct record other)
{
	if (other.version > kept->version)
		*kept = other;
	return *kept;
}

/* What cannot be sent is asked for again. Messages are inline, so they need no region. */
static void send_message(struct sve_endpoint *endpoint, const struct message *message)
{
	if (endpoint && sve_endpoint_state(endpoint) == SVE_STATE_CONNECTED)
		(void)sve_send(endpoint,
			       (struct ibv_sge){ (uintptr_t)message, sizeof(*message), 0 }, NULL);
}

/* A receive's context is its buffer. */
struct slot {
	struct message message;
	uint32_t lkey;
};

static int post_receive(struct sve_endpoint *endpoint, struct slot *slot)
{
	return sve_recv(endpoint,
			(struct ibv_sge){ (uintptr_t)slot, sizeof(slot->message), slot->lkey },
			slot);
}

static int post_receives(struct sve_endpoint *endpoint)
{
	struct ibv_mr *mr =
		sve_alloc(endpoint, RECEIVES * sizeof(struct slot), IBV_ACCESS_LOCAL_WRITE);
	int failed = !mr;

	for (int i = 0; i < RECEIVES && !failed; i++) {
		struct slot *slot = (struct slot *)mr->addr + i;

		slot->lkey = mr->lkey;
		failed = post_receive(endpoint, slot);
	}
	return failed;
}

static void hang_up(struct sve_endpoint *endpoint)
{
	struct link *link = sve_endpoint_data(endpoint);

	if (link && link->endpoint == endpoint)
		link->endpoint = NULL;
	sve_close(endpoint);
}

static void reconnect(struct node *node, struct link *link)
{
	const char *own = node->addresses[node->self * RAILS + link->rail];
	char source[SVE_ADDRESS_SIZE];

	if (link->endpoint || link->node == node->self || now_ms() < link->tried_at + CONNECT_MS)
		return;
	link->tried_at = now_ms();
	(void)snprintf(source, sizeof(source), "%.*s:0", (int)(strrchr(own, ':') - own), own);
	link->endpoint = sve_resolve(node->group, node->addresses[link->node * RAILS + link->rail],
				     source, CONNECT_MS);
	if (!link->endpoint)
		return;
	sve_endpoint_set_data(link->endpoint, link);
	if (post_receives(link->endpoint) ||
	    sve_connect_async(link->endpoint, NULL, 0, 3 * CONNECT_MS))
		hang_up(link->endpoint);
}

static int take_message(struct node *node, struct sve_endpoint *endpoint, struct slot *slot)
{
	const struct link *link = sve_endpoint_data(endpoint);
	struct message message = slot->message;

	if (message.key >= KEYS || post_receive(endpoint, slot))
		return -1;
	if (!message.is_answer) {
		message.is_answer = 1;
		message.record = keep_newer(&node->records[message.key], message.record);
		send_message(endpoint, &message);
	} else if (link && message.round == node->round) {
		node->answered |= 1U << link->node;
		node->rails[link->node] = link->rail;
		keep_newer(&node->newest, message.record);
	}
	return 0;
}

static int on_event(struct node *node, const struct sve_event *event)
{
	switch (event->type) {
	case SVE_EVENT_CONNECT_REQUEST:
		return post_receives(event->endpoint) || sve_accept(event->endpoint, NULL, 0);
	case SVE_EVENT_RECEIVED:
		return take_message(node, event->endpoint, event->context);
	default:
		return event->type == SVE_EVENT_FAILED || event->type == SVE_EVENT_DISCONNECTED;
	}
}

static void serve_peers(struct node *node, int timeout_ms)
{
	struct sve_event event;

	for (int peer = 0; peer < NODES; peer++)
		for (int rail = 0; rail < RAILS; rail++)
			reconnect(node, &node->links[peer][rail]);
	for (; sve_poll(node->group, &event, 1, timeout_ms) == 1; timeout_ms = 0)
		if (on_event(node, &event) && event.endpoint)
			hang_up(event.endpoint);
}

/* Offers a record to all. True once a quorum has it or a newer one; `newest` is then the newest. */
static bool ask_quorum(struct node *node, uint32_t key, struct record record)
{
	const struct message message = { ++node->round, key, 0, record };
	uint64_t start = now_ms();
	uint64_t asked = 0;

	node->answered = 1U << node->self;
	node->newest = keep_newer(&node->records[key], record);
	for (int turn = 0; !turn || __builtin_popcount(node->answered) < node->quorum;) {
		if (now_ms() > start + GIVE_UP_MS)
			return false;
		if (now_ms() < asked + ASK_AGAIN_MS) {
			serve_peers(node, ASK_AGAIN_MS);
			continue;
		}
		for (int peer = 0; peer < NODES; peer++)
			send_message(node->links[peer][(node->rails[peer] + turn) % RAILS].endpoint,
				     &message);
		asked = now_ms();
		turn++;
	}
	return true;
}

static void obey(struct node *node, const char *line)
{
	bool is_put = strncmp(line, "put ", 4) == 0;
	char *rest = NULL;
	unsigned long key =
		is_put || strncmp(line, "get ", 4) == 0 ? strtoul(line + 4, &rest, 10) : KEYS;

	if (key >= KEYS)
		errx(2, "give \"put KEY VALUE\" or \"get KEY\", with a key below %d", KEYS);

	bool done = ask_quorum(node, (uint32_t)key, (struct record){ 0 });
	struct record record = node->newest;

	if (is_put)
		record = (struct record){ (record.version / NODES + 1) * NODES +
						  (uint64_t)node->self,
					  strtoull(rest, NULL, 10) };
	if (done && ask_quorum(node, (uint32_t)key, record))
		printf("ok %" PRIu64 "\n", record.value);
	else
		printf("unavailable\n");
	if (fflush(stdout))
		err(1, "cannot answer");
}

static void start(struct node *node)
{
	node->group =
		sve_group_create(&(struct sve_group_config){ .max_inline = sizeof(struct message),
							     .recv_queue_size = RECEIVES,
							     .retry_count = 1 });
	for (int rail = 0; rail < RAILS; rail++) {
		if (!node->group ||
		    !sve_listen(node->group, node->addresses[node->self * RAILS + rail], NULL))
			errx(1, "%s", sve_last_error());
		for (int peer = 0; peer < NODES; peer++)
			node->links[peer][rail] = (struct link){ .node = peer, .rail = rail };
	}
}

int main(int argc, char **argv)
{
	static struct node node;
	char line[64];

	if (argc == 3 + NODES * RAILS) {
		node.quorum = (int)strtol(argv[1], NULL, 10);
		node.self = (int)strtol(argv[2], NULL, 10);
		node.addresses = argv + 3;
	}
	for (int i = 3; i < argc; i++)
		node.quorum *= strchr(argv[i], ':') != NULL;
	if (node.quorum < 1 || node.quorum > NODES || node.self < 0 || node.self >= NODES)
		errx(2, "usage: store QUORUM SELF HOST:PORT..., with two for each of three nodes");
	start(&node);
	(void)setvbuf(stdin, NULL, _IONBF, 0);

	struct pollfd waits[] = { { STDIN_FILENO, POLLIN, 0 },
				  { sve_group_fd(node.group), POLLIN, 0 } };

	for (;;) {
		serve_peers(&node, 0);
		if (poll(waits, 2, CONNECT_MS) < 1 || !waits[0].revents)
			continue;
		if (!fgets(line, sizeof(line), stdin))
			return sve_group_close(node.group) ? 1 : 0;
		obey(&node, line);
	}
}
