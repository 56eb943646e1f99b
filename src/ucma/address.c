#include "ucma/address.h"

#include <infiniband/ib.h>
#include <netinet/in.h>
#include <stdio.h>

#include "base/compiler.h"
#include "packet/bytes.h"
#include "packet/mad.h"
#include "packet/packet.h"

#define IPV4_OFFSET 12

union any_sockaddr {
	sa_family_t family;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
	struct sockaddr_ib ib;
};

static uint16_t size_of(sa_family_t family)
{
	switch (family) {
	case AF_INET:
		return sizeof(struct sockaddr_in);
	case AF_INET6:
		return sizeof(struct sockaddr_in6);
	case AF_IB:
		return sizeof(struct sockaddr_ib);
	default:
		return 0;
	}
}

struct sv_address sv_address_wildcard(sa_family_t family, uint16_t port_space)
{
	struct sv_address address = { .family = family,
				      .service_id = sv_service_id(port_space, 0) };

	if (family == AF_INET)
		sv_put16(address.gid.raw + IPV4_OFFSET - 2, 0xffff);
	return address;
}

struct sv_address sv_address_of_ip(const union ibv_gid *gid, uint64_t service_id)
{
	return (struct sv_address){
		.family = sv_gid_is_ipv4(gid) ? AF_INET : AF_INET6,
		.service_id = service_id,
		.gid = *gid,
	};
}

static void read_ib(struct sv_address *address, const struct sockaddr_ib *ib)
{
	uint64_t service_id = be64toh(ib->sib_sid & ib->sib_sid_mask);

	memcpy(address->gid.raw, &ib->sib_addr, sizeof(address->gid));
	/* A service id that is only a port lies in the id's own port space. */
	address->service_id =
		service_id > UINT16_MAX ? service_id : address->service_id | service_id;
}

bool sv_address_read(struct sv_address *address, uint16_t port_space, const void *sockaddr,
		     size_t size)
{
	union any_sockaddr any = { 0 };

	memcpy(&any, sockaddr, SV_MIN(size, sizeof(any)));
	if (!size_of(any.family) || size < size_of(any.family))
		return false;
	*address = sv_address_wildcard(any.family, port_space);
	if (any.family == AF_INET) {
		memcpy(address->gid.raw + IPV4_OFFSET, &any.in.sin_addr, sizeof(any.in.sin_addr));
		address->service_id |= ntohs(any.in.sin_port);
	} else if (any.family == AF_INET6) {
		memcpy(address->gid.raw, &any.in6.sin6_addr, sizeof(address->gid));
		address->service_id |= ntohs(any.in6.sin6_port);
		address->scope_id = any.in6.sin6_scope_id;
	} else {
		read_ib(address, &any.ib);
	}
	return true;
}

uint16_t sv_address_write(const struct sv_address *address, void *sockaddr, size_t room)
{
	uint16_t size = size_of(address->family);
	union any_sockaddr any;

	memset(&any, 0, sizeof(any));
	any.family = address->family;
	if (address->family == AF_INET) {
		memcpy(&any.in.sin_addr, address->gid.raw + IPV4_OFFSET, sizeof(any.in.sin_addr));
		any.in.sin_port = htons(sv_service_port(address->service_id));
	} else if (address->family == AF_INET6) {
		memcpy(&any.in6.sin6_addr, address->gid.raw, sizeof(address->gid));
		any.in6.sin6_port = htons(sv_service_port(address->service_id));
		any.in6.sin6_scope_id = address->scope_id;
	} else {
		memcpy(&any.ib.sib_addr, address->gid.raw, sizeof(address->gid));
		any.ib.sib_pkey = htons(SV_DEFAULT_PKEY);
		any.ib.sib_sid = htobe64(address->service_id);
		any.ib.sib_sid_mask = UINT64_MAX;
	}
	if (size <= room)
		memcpy(sockaddr, &any, size);
	return size;
}

const char *sv_address_text(const struct sv_address *address, struct sv_address_text *text)
{
	bool ipv4 = sv_gid_is_ipv4(&address->gid);
	struct sv_gid_text host;

	(void)snprintf(text->text, sizeof(text->text), "%s%s%s:%u", ipv4 ? "" : "[",
		       sv_gid_text(&address->gid, &host), ipv4 ? "" : "]",
		       sv_service_port(address->service_id));
	return text->text;
}

bool sv_gid_is_wildcard(const union ibv_gid *gid)
{
	if (sv_gid_is_ipv4(gid))
		return sv_get32(gid->raw + IPV4_OFFSET) == INADDR_ANY;
	return memcmp(gid->raw, &in6addr_any, sizeof(*gid)) == 0;
}

bool sv_gid_is_loopback(const union ibv_gid *gid)
{
	if (sv_gid_is_ipv4(gid))
		return gid->raw[IPV4_OFFSET] == IN_LOOPBACKNET;
	return memcmp(gid->raw, &in6addr_loopback, sizeof(*gid)) == 0;
}

bool sv_gid_is_link_local(const union ibv_gid *gid)
{
	return (sv_get16(gid->raw) & 0xffc0) == 0xfe80;
}
