/*
 * Any code may call these hooks: a signal handler, a vfork child, a program that has never heard
 * of RDMA. For a descriptor that is no event channel they take no lock and change nothing.
 */
#include "shim/rdma_cm.h"

#include <linux/netlink.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "abi/call.h"
#include "base/guard.h"
#include "config/leniency.h"
#include "shim/descriptors.h"
#include "shim/next.h"
#include "ucma/command.h"

#define READER_CHECK_INTERVAL (200 * SV_MICROSECOND)

/*
 * The key of the channel that each descriptor last was. This is only a hint, because descriptors
 * can be closed and replaced behind the hooks: the inode decides.
 */
static _Atomic uint64_t hints[SV_DESCRIPTOR_LIMIT];
/* The process that last opened a channel. A vfork child shares this memory, and is told by it. */
static _Atomic pid_t owner;

static uint64_t hint_for(int fd)
{
	if ((unsigned int)fd >= SV_DESCRIPTOR_LIMIT)
		return 0;
	return atomic_load_explicit(&hints[fd], memory_order_relaxed);
}

static void set_hint(int fd, uint64_t hint)
{
	if ((unsigned int)fd < SV_DESCRIPTOR_LIMIT)
		atomic_store_explicit(&hints[fd], hint, memory_order_relaxed);
}

static bool is_owner(void)
{
	return atomic_load_explicit(&owner, memory_order_relaxed) == getpid();
}

static bool identify(int fd, struct sv_ucma_key *key)
{
	uint64_t hint = hint_for(fd);

	*key = (struct sv_ucma_key){ .number = (uint32_t)(hint >> 32), .inode = (uint32_t)hint };
	return sv_unlikely(hint) && sv_socket_inode(fd) == key->inode;
}

static bool expects_reader(struct sv_ucma_key key)
{
	struct sv_engine *engine = sv_instance();
	int saved = errno;

	if (!sv_is_lenient(&engine->device->config, SV_LENIENCY_CLOSING_GRACE) ||
	    !sv_engine_enter(engine))
		return false;

	const struct sv_ucma_channel *channel = sv_ucma_channel_find(engine, key);
	bool expects = channel && sv_ucma_channel_expects_reader(channel);

	sv_engine_finish(engine);
	errno = saved;
	return expects;
}

/*
 * Programs such as rping close a channel that a thread of theirs still reads, and exit if that read
 * fails. A NIC tears a connection down so slowly that the thread is asleep in it again by then.
 */
static void before_close(int fd, struct sv_ucma_key key)
{
	while (sv_fd_blocks(fd) && expects_reader(key))
		nanosleep(&(struct timespec){ .tv_nsec = READER_CHECK_INTERVAL }, NULL);
}

/* Closes the channel if that was its last descriptor, now and not when the engine notices. */
static void after_close(struct sv_ucma_key key)
{
	struct sv_call call;

	/* A failed device must still let go. */
	(void)sv_call_begin(&call, sv_instance(), "rdma_destroy_event_channel");

	struct sv_ucma_channel *channel =
		call.is_reentry ? NULL : sv_ucma_channel_find(call.engine, key);

	if (channel)
		sv_ucma_channel_check(channel);
	sv_call_end(&call, 0);
}

int sv_shim_open_rdma_cm(int flags)
{
	struct sv_engine *engine = sv_instance();
	struct sv_ucma_key key = { 0 };
	int fd = -1;

	if (!engine)
		return -1;
	/* Commands hold pointers, and a bad one must give EFAULT. */
	sv_guard_install();

	int error = SV_CALL_ON(engine, "rdma_create_event_channel",
			       sv_ucma_channel_open(engine, flags, &key, &fd));

	if (fd >= SV_DESCRIPTOR_LIMIT) {
		sv_fd_close(&fd);
		error = EMFILE;
	}
	if (error) {
		errno = error;
		return -1;
	}
	atomic_store_explicit(&owner, getpid(), memory_order_relaxed);
	set_hint(fd, (uint64_t)key.number << 32 | key.inode);
	return fd;
}

SV_DECLARE_NEXT(write);
SV_EXPORT ssize_t write(int fd, const void *buffer, size_t size)
{
	struct sv_ucma_file file = { .fd = fd, .identify = identify };

	if (!identify(fd, &file.key))
		return SV_NEXT(write)(fd, buffer, size);

	int saved = errno;
	int error = sv_ucma_write(sv_instance(), &file, buffer, size);

	errno = error ? error : saved;
	return error ? -1 : (ssize_t)size;
}

SV_DECLARE_NEXT(close);
SV_EXPORT int close(int fd)
{
	struct sv_ucma_key key;

	if (sv_fd_is_protected(fd))
		return 0;
	if (!identify(fd, &key) || !is_owner())
		return SV_NEXT(close)(fd);
	before_close(fd, key);
	/* Now, because another thread may open a channel with this number at once. */
	set_hint(fd, 0);

	int result = SV_NEXT(close)(fd);

	after_close(key);
	return result;
}

/* A copy of a channel's descriptor is that channel too. */
static int copied(int fd, int copy)
{
	struct sv_ucma_key key;

	if (copy >= 0 && identify(fd, &key) && is_owner())
		set_hint(copy, hint_for(fd));
	return copy;
}

SV_DECLARE_NEXT(dup);
SV_EXPORT int dup(int fd)
{
	return copied(fd, SV_NEXT(dup)(fd));
}

SV_DECLARE_NEXT(dup2);
SV_EXPORT int dup2(int fd, int copy)
{
	return copied(fd, SV_NEXT(dup2)(fd, copy));
}

SV_DECLARE_NEXT(dup3);
SV_EXPORT int dup3(int fd, int copy, int flags)
{
	return copied(fd, SV_NEXT(dup3)(fd, copy, flags));
}

/*
 * librdmacm insists on a character device. The numbers are those of /dev/null, which the path
 * shows. Programs built on glibc before 2.33 call the old name, with the version of their struct.
 */
#define FSTAT_HOOKS(name, old_name, type)                            \
	SV_DECLARE_NEXT(name);                                       \
	SV_EXPORT int name(int fd, struct type *to)                  \
	{                                                            \
		struct sv_ucma_key key;                              \
		int result = SV_NEXT(name)(fd, to);                  \
                                                                     \
		if (result == 0 && identify(fd, &key)) {             \
			to->st_mode = S_IFCHR | DEFFILEMODE;         \
			to->st_rdev = makedev(1, 3);                 \
		}                                                    \
		return result;                                       \
	}                                                            \
	int old_name(int version, int fd, struct type *to);          \
	SV_EXPORT int old_name(int version, int fd, struct type *to) \
	{                                                            \
		(void)version;                                       \
		return name(fd, to);                                 \
	}                                                            \
	struct sv_takes_a_semicolon

FSTAT_HOOKS(fstat, __fxstat, stat);
FSTAT_HOOKS(fstat64, __fxstat64, stat64);

/* Where the kernel has RDMA, netlink would lead librdmacm to the real device file. */
SV_DECLARE_NEXT(socket);
SV_EXPORT int socket(int domain, int type, int protocol)
{
	if (domain == AF_NETLINK && protocol == NETLINK_RDMA) {
		errno = EPROTONOSUPPORT;
		return -1;
	}
	return SV_NEXT(socket)(domain, type, protocol);
}
