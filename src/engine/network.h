/*
 * The engine's side of the network: runs the UDP link and follows the interface.
 *
 * Called only when the settings turn the network on, and under the engine's lock. Sending and
 * receiving run on application threads, so they must use no cancellation point (base/descriptor.h)
 * and must keep errno.
 */
#ifndef SV_ENGINE_NETWORK_H
#define SV_ENGINE_NETWORK_H

#include <stdbool.h>
#include <stdint.h>

#include "link/link.h"
#include "link/udp_pool.h"

struct sv_engine;

/* Sets engine->network, and takes the pool over. Returns 0, or refuses the verb. */
int sv_network_start(struct sv_engine *engine, struct sv_udp_pool *pool);
/* Closes everything. In a forked child the watcher is already closed; the parent is not disturbed.
 */
void sv_network_stop(struct sv_engine *engine);

/* Takes a packet or a burst. It may wait for sv_network_flush() to share a train with the next. */
enum sv_send_result sv_network_send(struct sv_engine *engine, const struct sv_outgoing *outgoing);
/* Puts what is waiting on the wire. False if the socket is full: the engine retries shortly. */
bool sv_network_flush(struct sv_engine *engine);

/*
 * The socket that carries this process's packets. The engine decides who waits on it; the rarer
 * descriptors (CM datagrams, multicast, the pool, netlink) are watches of their own.
 */
int sv_network_fd(const struct sv_engine *engine);
/* Hands a bounded batch from that socket to sv_engine_deliver(). Returns how many datagrams. */
unsigned int sv_network_receive(struct sv_engine *engine);
/* Takes an SV_OP_STRAY message. */
void sv_network_receive_stray(struct sv_engine *engine, const struct sv_incoming *incoming);

/* How many bytes may be in flight to one process, judging by our own socket's buffer. */
uint32_t sv_network_window_limit(const struct sv_engine *engine);

/*
 * Whether IP can carry a multicast from this source GID on the interface. If not, it stays on this
 * host, and goes through shared memory even with --no-shm.
 */
bool sv_network_carries_group(const struct sv_engine *engine, const struct sv_route *route);
/* For the process's first attachment to a group, and its last. Returns 0, or refuses the verb. */
int sv_network_join(struct sv_engine *engine, const union ibv_gid *group);
void sv_network_leave(struct sv_engine *engine, const union ibv_gid *group);

#endif
