#include "address.h"

#include "error.h"

#include <errno.h>
#include <netdb.h>
#include <softverbs/endpoint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_port(const char *text, unsigned long lowest)
{
	size_t digits = strspn(text, "0123456789");
	unsigned long value = strtoul(text, NULL, 10);

	return digits > 0 && !text[digits] && value >= lowest && value <= UINT16_MAX;
}

/* Copies the host out of "HOST:PORT" or "[HOST]:PORT". Returns the port, or NULL if malformed. */
static const char *split(const char *text, char host[NI_MAXHOST])
{
	const char *colon = strrchr(text, ':');

	if (!colon)
		return NULL;

	size_t length = (size_t)(colon - text);
	bool bracketed = length > 2 && text[0] == '[' && colon[-1] == ']';

	if (bracketed) {
		text++;
		length -= 2;
	}
	if (length >= NI_MAXHOST)
		return NULL;
	memcpy(host, text, length);
	host[length] = '\0';
	return strpbrk(host, bracketed ? "[]" : "[]:") ? NULL : colon + 1;
}

/* Both ends must choose alike from a name's addresses, and RoCE is mostly set up for IPv4. */
static const struct addrinfo *prefer_ipv4(const struct addrinfo *list)
{
	for (const struct addrinfo *entry = list; entry; entry = entry->ai_next) {
		if (entry->ai_family == AF_INET)
			return entry;
	}
	return list;
}

int sv_address_parse(const char *text, bool local, struct sockaddr_storage *address)
{
	const struct addrinfo hints = { .ai_flags = AI_NUMERICSERV | AI_PASSIVE,
					.ai_socktype = SOCK_STREAM };
	const unsigned long lowest_port = local ? 0 : 1;
	struct addrinfo *list;
	char host[NI_MAXHOST];

	if (!text)
		return sv_fail(EINVAL, "the address is NULL");

	const char *port = split(text, host);

	if (!port || (!host[0] && !local))
		return sv_fail(EINVAL, "\"%.100s\" is not HOST:PORT or [IPV6]:PORT", text);
	if (!is_port(port, lowest_port))
		return sv_fail(EINVAL, "the port in \"%.100s\" is not a number from %lu to 65535",
			       text, lowest_port);

	int result = getaddrinfo(host[0] ? host : NULL, port, &hints, &list);

	if (result == EAI_SYSTEM)
		return sv_fail_call(errno, "cannot look up \"%.100s\"", host);
	if (result)
		return sv_fail(result == EAI_MEMORY ? ENOMEM : ENXIO,
			       "cannot look up \"%.100s\": %s", host, gai_strerror(result));

	const struct addrinfo *chosen = prefer_ipv4(list);

	memset(address, 0, sizeof(*address));
	memcpy(address, chosen->ai_addr, chosen->ai_addrlen);
	freeaddrinfo(list);
	return 0;
}

char *sve_format_address(const struct sockaddr *address, char *text, size_t size)
{
	const bool ipv6 = address->sa_family == AF_INET6;
	const socklen_t length = ipv6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
	char host[SVE_ADDRESS_SIZE];
	char port[sizeof("65535")];

	if (getnameinfo(address, length, host, sizeof(host), port, sizeof(port),
			NI_NUMERICHOST | NI_NUMERICSERV)) {
		sv_fail(EAFNOSUPPORT, "address family %d is not IPv4 or IPv6", address->sa_family);
		return NULL;
	}
	if ((size_t)snprintf(text, size, ipv6 ? "[%s]:%s" : "%s:%s", host, port) >= size) {
		sv_fail(ENOSPC, "%zu bytes are too few for the address", size);
		return NULL;
	}
	return text;
}
