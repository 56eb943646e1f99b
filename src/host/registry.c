#include "host/registry.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>

#include "base/descriptor.h"
#include "base/passing.h"
#include "base/siphash.h"

struct name {
	struct sockaddr_un address;
	socklen_t size;
};

void sv_registry_init(struct sv_registry *registry, const struct sv_config *config)
{
	char host[2 * sizeof(config->addr.raw) + 1] = "host";

	for (size_t i = 0; config->has_addr && i < sizeof(config->addr.raw); i++)
		(void)snprintf(host + 2 * i, 3, "%02x", config->addr.raw[i]);
	(void)snprintf(registry->prefix, sizeof(registry->prefix), "softverbs/%u/%s/",
		       sv_users_namespace(&config->users), host);
	registry->users = config->users;
}

static struct name name_of(const struct sv_registry *registry, const char *text)
{
	struct name name = { .address.sun_family = AF_UNIX };
	char *path = name.address.sun_path + 1;

	(void)snprintf(path, sizeof(name.address.sun_path) - 1, "%s%.50s", registry->prefix, text);
	name.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(path));
	return name;
}

/* Declares `name` from the calling function's `format` and the arguments after it. */
#define FORMAT_NAME(name)                                       \
	char text[64];                                          \
	va_list arguments;                                      \
	va_start(arguments, format);                            \
	(void)vsnprintf(text, sizeof(text), format, arguments); \
	va_end(arguments);                                      \
	const struct name name = name_of(registry, text)

static int open_socket(int type)
{
	return sv_fd_own(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static bool reach(int fd, const struct name *name)
{
	return syscall(SYS_connect, fd, &name->address, name->size) == 0;
}

static int bind_name(const struct name *name, int type)
{
	int fd = open_socket(type);

	if (fd >= 0 && bind(fd, (const struct sockaddr *)&name->address, name->size))
		sv_fd_close(&fd);
	return fd;
}

int sv_registry_hold(const struct sv_registry *registry, const char *format, ...)
{
	FORMAT_NAME(name);

	return bind_name(&name, SOCK_DGRAM);
}

int sv_registry_is_held(const struct sv_registry *registry, const char *format, ...)
{
	FORMAT_NAME(name);
	int fd = open_socket(SOCK_DGRAM);

	if (fd < 0)
		return -1;

	bool held = reach(fd, &name);

	sv_fd_close(&fd);
	return held;
}

static bool reach_member(int fd, const struct sv_registry *registry, const char *family,
			 unsigned int number)
{
	char text[64];

	(void)snprintf(text, sizeof(text), "%s/%u", family, number);
	const struct name name = name_of(registry, text);

	return reach(fd, &name);
}

int sv_registry_find(const struct sv_registry *registry, const char *family, unsigned int limit)
{
	int fd = open_socket(SOCK_DGRAM);
	unsigned int number = 0;

	if (fd < 0)
		return -1;
	while (number < limit && !reach_member(fd, registry, family, number))
		number++;
	sv_fd_close(&fd);
	return (int)number;
}

uint16_t sv_registry_find_slot(const struct sv_registry *registry, const char *family)
{
	int fd = open_socket(SOCK_DGRAM);
	uint16_t found = 0;

	for (unsigned int i = 0; fd >= 0 && !found && i < SV_SLOT_COUNT; i++)
		if (reach_member(fd, registry, family, sv_slot_at(i)))
			found = sv_slot_at(i);
	sv_fd_close(&fd);
	return found;
}

int sv_registry_scan(const struct sv_registry *registry, const char *family, bool poke,
		     struct sv_slot_set *found)
{
	int fd = open_socket(SOCK_DGRAM);
	int count = 0;

	if (fd < 0)
		return -1;
	for (unsigned int slot = 0; slot < SV_SLOT_LIMIT; slot++) {
		found->has[slot] =
			sv_slot_is_valid(slot) && reach_member(fd, registry, family, slot);
		count += found->has[slot];
		/* A full queue already holds a poke. */
		if (found->has[slot] && poke)
			sv_fd_send(fd, "", 0);
	}
	sv_fd_close(&fd);
	return count;
}

int sv_registry_listen(const struct sv_registry *registry, const char *format, ...)
{
	FORMAT_NAME(name);
	int fd = bind_name(&name, SOCK_SEQPACKET);

	if (fd >= 0 && listen(fd, SOMAXCONN))
		sv_fd_close(&fd);
	return fd;
}

static struct ucred credentials_of(int connection)
{
	struct ucred peer = { .uid = (uid_t)-1 };
	socklen_t size = sizeof(peer);

	getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	return peer;
}

/* Only the owner's processes have the secret, and a name that was seen serves no other process. */
static struct name voucher_for(const struct sv_registry *registry, uid_t uid, pid_t pid)
{
	struct sv_registry owner = { 0 };
	char text[32];

	(void)snprintf(owner.prefix, sizeof(owner.prefix), "softverbs/%u/", registry->users.owner);
	(void)snprintf(text, sizeof(text), "voucher/%016" PRIx64,
		       sv_siphash(registry->users.secret, (uint64_t)uid << 32 | (uint32_t)pid));
	return name_of(&owner, text);
}

void sv_registry_vouch(const struct sv_registry *registry, int *voucher)
{
	if (*voucher >= 0 || !registry->users.has_secret || geteuid() == registry->users.owner)
		return;

	const struct name name = voucher_for(registry, geteuid(), getpid());

	*voucher = bind_name(&name, SOCK_DGRAM);
}

static bool is_vouched_for(const struct sv_registry *registry, struct ucred peer)
{
	const struct name name = voucher_for(registry, peer.uid, peer.pid);
	int fd = registry->users.has_secret ? open_socket(SOCK_DGRAM) : -1;
	bool held = fd >= 0 && reach(fd, &name);

	sv_fd_close(&fd);
	return held;
}

static int refuse_other_users(const struct sv_registry *registry, int connection)
{
	if (connection < 0)
		return connection;

	struct ucred peer = credentials_of(connection);

	if (!sv_users_admit(&registry->users, peer.uid) && !is_vouched_for(registry, peer)) {
		sv_fd_close(&connection);
		errno = EACCES;
	}
	return connection;
}

pid_t sv_registry_peer_pid(int connection)
{
	return credentials_of(connection).pid;
}

int sv_registry_connect(const struct sv_registry *registry, const char *format, ...)
{
	FORMAT_NAME(name);
	int fd = open_socket(SOCK_SEQPACKET);

	if (fd >= 0 && !reach(fd, &name))
		sv_fd_close(&fd);
	return refuse_other_users(registry, fd);
}

int sv_registry_accept(const struct sv_registry *registry, int listener)
{
	return refuse_other_users(registry,
				  sv_fd_own((int)syscall(SYS_accept4, listener, NULL, NULL,
							 SOCK_NONBLOCK | SOCK_CLOEXEC)));
}

/* Tries the slots at `count` indices from `first`, in a circle that starts anywhere. */
static int take_slot_among(const struct sv_registry *registry, unsigned int first,
			   unsigned int count, uint32_t random, uint16_t *slot)
{
	for (unsigned int i = 0; i < count; i++) {
		*slot = sv_slot_at(first + (random % count + i) % count);

		int fd = sv_registry_listen(registry, SV_SLOT_NAME, *slot);

		if (fd >= 0 || errno != EADDRINUSE)
			return fd;
	}
	return -1;
}

/* The first slot of each row is for a shard that speaks UDP, so that no two of those share a row.
 */
int sv_registry_take_slot(const struct sv_registry *registry, bool speaks_udp, uint32_t random,
			  uint16_t *slot)
{
	unsigned int first = speaks_udp ? 0 : SV_ROW_COUNT;
	unsigned int end = speaks_udp ? SV_ROW_COUNT : SV_SLOT_COUNT;
	unsigned int count = speaks_udp ? SV_UDP_ROWS : SV_ROW_COUNT;
	int fd;

	do {
		fd = take_slot_among(registry, first, SV_MIN(count, end - first), random, slot);
		first += count;
	} while (fd < 0 && errno == EADDRINUSE && first < end);
	return fd;
}

int sv_registry_take_further_slot(const struct sv_registry *registry, uint16_t first,
				  uint16_t *slot)
{
	for (unsigned int row = (sv_slot_row(first) - 1) % SV_UDP_ROWS + 1; row <= SV_ROW_COUNT;
	     row += SV_UDP_ROWS) {
		for (unsigned int place = SV_ROW_SIZE - 1; place > 0; place--) {
			*slot = (uint16_t)(row * SV_ROW_SIZE + place);

			int fd = sv_registry_listen(registry, SV_SLOT_NAME, *slot);

			if (fd >= 0 || errno != EADDRINUSE)
				return fd;
		}
	}
	return -1;
}

/* Protocol version 1 named a slot by its row. */
bool sv_registry_has_older_process(const struct sv_registry *registry, unsigned int row)
{
	int fd = sv_registry_connect(registry, "slot/%u", row);
	bool found = fd >= 0;

	sv_fd_close(&fd);
	return found;
}

int sv_registry_listen_for_requests(const struct sv_users *users, uint64_t random)
{
	struct sv_registry owner = { 0 };

	(void)snprintf(owner.prefix, sizeof(owner.prefix), "softverbs/%u/", users->owner);
	return sv_registry_listen(&owner, "host/process/%016" PRIx64, random);
}

/* The last two are version 1's, whose processes are listed though they cannot answer. */
bool sv_registry_names_a_process(const char *name)
{
	return strncmp(name, "process/", strlen("process/")) == 0 ||
	       strncmp(name, "slot/", strlen("slot/")) == 0 ||
	       strncmp(name, "idle/", strlen("idle/")) == 0;
}

bool sv_registry_greet(int connection, struct sv_greeting greeting, int fd)
{
	greeting.magic = SV_PROTOCOL_MAGIC;
	greeting.version = SV_PROTOCOL_VERSION;
	return sv_pass_descriptors(connection, (struct iovec){ &greeting, sizeof(greeting) }, &fd,
				   fd >= 0);
}

int sv_registry_read_greeting(int connection, struct sv_greeting *greeting, int *fd)
{
	*greeting = (struct sv_greeting){ 0 };

	ssize_t size = sv_take_descriptors(connection,
					   (struct iovec){ greeting, sizeof(*greeting) }, fd, 1);

	if (size <= 0)
		return size < 0 && (errno == EAGAIN || errno == EMFILE) ? errno : ECONNRESET;
	if (size == sizeof(*greeting) && greeting->magic == SV_PROTOCOL_MAGIC &&
	    greeting->version == SV_PROTOCOL_VERSION)
		return 0;
	sv_fd_close(fd);
	return EPROTO;
}
