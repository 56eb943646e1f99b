/* Socket addresses as text. */
#ifndef SVE_ADDRESS_H
#define SVE_ADDRESS_H

#include <stdbool.h>
#include <sys/socket.h>

/* A local address may leave out the host, and may have port 0. Looking up a name can block. */
int sv_address_parse(const char *text, bool local, struct sockaddr_storage *address);

#endif
