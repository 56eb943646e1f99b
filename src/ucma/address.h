/* One form for the three address families of an id: IPv4, IPv6 and native InfiniBand. */
#ifndef SV_UCMA_ADDRESS_H
#define SV_UCMA_ADDRESS_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

struct sv_address {
	sa_family_t family; /* AF_UNSPEC, AF_INET, AF_INET6 or AF_IB. */
	uint32_t scope_id;
	uint64_t service_id; /* The port space and the port. */
	union ibv_gid gid;   /* IPv4 as a mapped address. */
};

struct sv_address_text {
	char text[56];
};

static inline uint16_t sv_service_port(uint64_t service_id)
{
	return (uint16_t)service_id;
}

static inline uint16_t sv_service_space(uint64_t service_id)
{
	return (uint16_t)(service_id >> 16);
}

/* False if the family is none of the three, or `size` is too small for it. */
bool sv_address_read(struct sv_address *address, uint16_t port_space, const void *sockaddr,
		     size_t size);
/* Returns the size of the sockaddr, and writes it if it fits in `room`. */
uint16_t sv_address_write(const struct sv_address *address, void *sockaddr, size_t room);

/* With port 0. */
struct sv_address sv_address_wildcard(sa_family_t family, uint16_t port_space);
/* AF_INET or AF_INET6, as the GID is mapped or not. */
struct sv_address sv_address_of_ip(const union ibv_gid *gid, uint64_t service_id);

/* Such as "10.0.0.1:7471" or "[::1]:7471". Returns `text->text`. */
const char *sv_address_text(const struct sv_address *address, struct sv_address_text *text);

bool sv_gid_is_wildcard(const union ibv_gid *gid);
bool sv_gid_is_loopback(const union ibv_gid *gid);
bool sv_gid_is_link_local(const union ibv_gid *gid);

#endif
