/* Drives a connection manager with arbitrary datagrams, calls and delays. */
#include <assert.h>

#include "cm/cm.h"
#include "explain/counter.h"

enum {
	OWNERS = 4,
	HEADER_SIZE = 24,
	/* Enough of a datagram to reach every field of a REQ. */
	FIELDS_SIZE = 96,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct owner {
	struct sv_connection *connection;
	unsigned int seen; /* Event types, as bits. */
};

static struct {
	const uint8_t *input;
	size_t left;
	uint64_t now;
	struct sv_timers timers;
	uint64_t counters[SV_COUNTER_COUNT];
	struct owner owners[OWNERS];
	struct sv_cm cm;
} run;

/* Zeroes follow the end of the input. */
static uint8_t next(void)
{
	if (!run.left)
		return 0;
	run.left--;
	return *run.input++;
}

static void check_sent(struct sv_cm *cm, const struct sv_cm_path *path, const uint8_t *datagram)
{
	uint8_t again[SV_MAD_SIZE];
	struct sv_mad mad;
	bool valid = sv_mad_decode(&mad, datagram, SV_MAD_SIZE);

	(void)cm;
	(void)path;
	assert(valid);
	sv_mad_encode(&mad, again);
	assert(memcmp(again, datagram, SV_MAD_SIZE) == 0);
}

static enum sv_cm_verdict on_request(struct sv_connection *connection, const struct sv_mad *mad)
{
	struct owner *owner = &run.owners[next() % OWNERS];
	enum sv_cm_verdict verdict = owner->connection ? SV_CM_BUSY : next() % 4;
	struct sv_ip_header header;

	sv_ip_header_decode(&header, mad->private_data);
	if (verdict == SV_CM_TAKEN) {
		*owner = (struct owner){ connection, 0 };
		connection->owner = owner;
	}
	return verdict;
}

static void on_event(struct sv_connection *connection, const struct sv_cm_event *event)
{
	struct owner *owner = connection->owner;

	assert(owner->connection == connection);
	assert(event->type == SV_CM_EVENT_STALE || !(owner->seen & 1U << event->type));
	assert(event->mad ||
	       (event->type != SV_CM_EVENT_REPLY && event->type != SV_CM_EVENT_REJECTED));
	owner->seen |= 1U << event->type;
}

static struct sv_cm_path next_path(void)
{
	uint8_t choice = next();

	return (struct sv_cm_path){
		.route.dgid.raw[15] = choice & 1,
		.slot = choice >> 1 & 1,
		.lossless = choice >> 2 & 1,
	};
}

/* Mostly well framed and addressed to a connection, so that it gets past the first checks. */
static void receive(const struct sv_connection *target)
{
	const struct sv_cm_path path = next_path();
	uint8_t datagram[SV_MAD_SIZE];
	struct sv_mad mad = { .kind = SV_MAD_REQ + next() % (SV_MAD_SIDR_REP - SV_MAD_REQ + 1) };
	uint8_t choice = next();

	mad.mtu = IBV_MTU_1024;
	mad.local_id = choice >> 6;
	mad.remote_id = target ? target->local_id : 0;
	sv_mad_encode(&mad, datagram);
	for (unsigned int changes = choice % 8; changes > 0; changes--) {
		size_t offset = next() % (choice & 8 ? SV_MAD_SIZE : HEADER_SIZE + FIELDS_SIZE);

		datagram[offset] = next();
	}
	if (sv_mad_decode(&mad, datagram, sizeof(datagram)))
		sv_cm_receive(&run.cm, &path, &mad);
}

static void start(struct owner *owner)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD,
						  IBV_QPT_XRC_SEND };
	const struct sv_cm_path path = next_path();

	owner->seen = 0;
	owner->connection = sv_cm_connect(&run.cm, owner, &path, types[next() % SV_COUNT_OF(types)],
					  &(struct sv_mad){ .ack_timeout = 17 });
}

static void release(struct owner *owner)
{
	if (owner->connection)
		sv_cm_release(owner->connection);
	owner->connection = NULL;
}

static void call(struct owner *owner)
{
	struct sv_connection *connection = owner->connection;

	switch (next() % 6) {
	case 0:
		sv_cm_accept(connection, &(struct sv_mad){ 0 });
		break;
	case 1:
		sv_cm_confirm(connection);
		break;
	case 2:
		sv_cm_reject(connection, &(struct sv_mad){ .status = SV_REJECT_CONSUMER });
		break;
	case 3:
		sv_cm_establish(connection);
		break;
	case 4:
		sv_cm_disconnect(connection);
		break;
	default:
		release(owner);
	}
}

static bool skip_to_next_timer(void)
{
	sv_timers_stamp(&run.timers, run.now);
	if (sv_timers_deadline(&run.timers) == SV_NEVER)
		return false;
	run.now = sv_timers_deadline(&run.timers);
	sv_timers_expire(&run.timers, run.now);
	return true;
}

static void step(void)
{
	uint8_t choice = next();
	struct owner *owner = &run.owners[choice % OWNERS];
	unsigned int action = choice / OWNERS;

	if (action < 24)
		receive(owner->connection);
	else if (action < 48 && owner->connection)
		call(owner);
	else if (action < 48)
		start(owner);
	else if (action < 62)
		skip_to_next_timer();
	else if (action == 62)
		sv_cm_peer_died(&run.cm, 1, SV_MILLISECOND);
	else
		sv_cm_shut_down(&run.cm);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct sv_cm_ops ops = { check_sent, on_request, on_event };

	memset(&run, 0, sizeof(run));
	run.input = data;
	run.left = size;
	run.cm.ops = &ops;
	run.cm.timers = &run.timers;
	run.cm.counters = run.counters;
	sv_timers_init(&run.timers);
	sv_cm_init(&run.cm);
	while (run.left)
		step();

	/* Whatever was received, the CM must come to rest with nothing kept. */
	for (size_t i = 0; i < OWNERS; i++)
		release(&run.owners[i]);
	while (skip_to_next_timer())
		continue;
	assert(run.cm.connections.count == 0);
	sv_cm_destroy(&run.cm);
	return 0;
}
