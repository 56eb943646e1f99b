/* Passive groups and connected endpoints for scenarios, and assertions on their events. */
#ifndef TESTS_ENDPOINT_FIXTURE_H
#define TESTS_ENDPOINT_FIXTURE_H

#include <softverbs/endpoint.h>

#include "support/expect.h"

enum {
	SERVER,
	CLIENT
};

#define ALL_ACCESS                                                                   \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | \
	 IBV_ACCESS_REMOTE_ATOMIC)
#define REGION_SIZE 4096

struct address {
	char text[SVE_ADDRESS_SIZE];
};

/* One end of a connection between SERVER and CLIENT. */
struct end {
	struct sve_group *group;
	struct sve_listener *listener; /* the server's */
	struct sve_endpoint *endpoint;
	struct ibv_mr *mr; /* the group's, REGION_SIZE bytes with ALL_ACCESS */
	uint8_t *bytes;
	uint64_t remote_addr;
	uint32_t rkey;
};

/* 127.0.0.1, or $SOFTVERBS_TEST_HOST for a device that has another address. */
struct address host_address(unsigned int port);
struct address address_of(const struct sockaddr *address);

/* The group is closed after the scenario, unless close_group() does it sooner. */
struct sve_group *open_group(const struct sve_group_config *config);
void close_group(struct sve_group *group);

/* The server listens on a free port. Every peer gets its address. */
struct address meet(struct sve_group *group, struct sve_listener **listener);

/* Gives the client a RESOLVED endpoint, and the server a listener. */
void open_end(struct end *end, const struct sve_group_config *config);
/* The server takes the request, and finish_connecting() accepts it. */
void start_connecting(struct end *end);
void finish_connecting(struct end *end);
void open_connected(struct end *end, const struct sve_group_config *config);

/* A call must return 0 or a handle. */
#define succeeds(call) succeeds_at(!(call), #call, __FILE__, __LINE__)
#define made(call) ((__typeof__(call))made_at(call, #call, __FILE__, __LINE__))
/* A call must return -1 or NULL, with this errno and a message that contains the text. */
#define fails(call, error, text) fails_at((call) == -1, error, text, #call, __FILE__, __LINE__)
#define gives_null(call, error, text) fails_at(!(call), error, text, #call, __FILE__, __LINE__)

/* The next event must have this type and error. */
#define next_event(group, type, error) next_event_at(group, type, error, __FILE__, __LINE__)
#define no_event(group) no_event_at(group, __FILE__, __LINE__)
#define contains(string, text) contains_at(string, text, __FILE__, __LINE__)

void succeeds_at(bool ok, const char *call, const char *file, int line);
_Noreturn void call_failed(const char *call, const char *file, int line);
void fails_at(bool failed, int error, const char *text, const char *call, const char *file,
	      int line);
struct sve_event next_event_at(struct sve_group *group, enum sve_event_type type, int error,
			       const char *file, int line);
void no_event_at(struct sve_group *group, const char *file, int line);
void contains_at(const char *string, const char *text, const char *file, int line);

static inline void *made_at(void *handle, const char *call, const char *file, int line)
{
	if (!handle)
		call_failed(call, file, line);
	return handle;
}

#endif
