#include "ucma/early.h"

#include <stdlib.h>

#include "config/leniency.h"

/* Shorter than a requester's first retry, so a request is never held twice. */
#define PATIENCE (200 * SV_MILLISECOND)
#define FIRST_PAUSE (500 * SV_MICROSECOND)

enum {
	MAX_HELD = 256
};

struct early_request {
	struct sv_list node;
	struct sv_gsi *gsi;
	struct sv_timer timer;
	uint64_t waited;
	struct sv_address destination;
	struct sv_incoming incoming;
	struct sv_route route;
	uint8_t datagram[SV_MAD_SIZE];
	void (*release)(struct sv_gsi *gsi, const struct sv_incoming *incoming);
};

static void drop(struct early_request *request)
{
	sv_timer_stop(&request->gsi->shard->timers, &request->timer);
	sv_list_remove(&request->node);
	request->gsi->early_count--;
	free(request);
}

static void wait_longer(struct early_request *request)
{
	uint64_t pause = SV_MIN(FIRST_PAUSE + request->waited / 2, PATIENCE - request->waited);

	request->waited += pause;
	sv_timer_start(&request->gsi->shard->timers, &request->timer, pause);
}

static void look_again(struct sv_timer *timer)
{
	struct early_request *request = sv_container_of(timer, struct early_request, timer);

	if (request->waited < PATIENCE &&
	    !sv_ports_find_listener(&request->gsi->ports, &request->destination)) {
		wait_longer(request);
		return;
	}
	request->release(request->gsi, &request->incoming);
	drop(request);
}

bool sv_early_hold(struct sv_gsi *gsi, const struct sv_incoming *incoming,
		   const struct sv_address *destination,
		   void (*release)(struct sv_gsi *gsi, const struct sv_incoming *incoming))
{
	bool waits = sv_is_lenient(&gsi->engine->device->config, SV_LENIENCY_EARLY_REQUEST);
	struct early_request *request =
		waits && gsi->early_count < MAX_HELD ? malloc(sizeof(*request)) : NULL;

	if (!request)
		return false;
	*request = (struct early_request){
		.gsi = gsi,
		.destination = *destination,
		.incoming = *incoming,
		.route = *incoming->route,
		.release = release,
	};
	memcpy(request->datagram, incoming->payload, SV_MAD_SIZE);
	request->incoming.route = &request->route;
	request->incoming.payload = request->datagram;
	sv_timer_init(&request->timer, look_again);
	sv_list_append(&gsi->early, &request->node);
	gsi->early_count++;
	wait_longer(request);
	return true;
}

void sv_early_drop_all(struct sv_gsi *gsi)
{
	sv_list_for_each_safe(request, &gsi->early, struct early_request, node)
		drop(request);
}
