#include "tap/capture.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/file_lock.h"
#include "base/hash.h"
#include "base/quiet_write.h"
#include "host/survey.h"

#define PCAP_MAGIC 0xa1b2c3d4U /* Times in microseconds; fields in the writer's byte order. */
#define LINKTYPE_ETHERNET 1

#define STOPPED (UINT64_C(1) << 63)
#define RECORDS_SIZE ((size_t)128 * 1024)
#define MOST_KEPT (RECORDS_SIZE << 9)
#define SHORTEST_PAUSE (20 * SV_MICROSECOND)
#define LONGEST_PAUSE (4 * SV_MILLISECOND)
/* A traced process is seen stopped for moments. */
#define PATIENCE_IF_STOPPED SV_SECOND
/* For a holder that is frozen, or that another PID namespace hides. */
#define PATIENCE (30 * SV_SECOND)

/* The bytes of the file that stand for its locks. */
enum lock {
	LOCK_IN_USE = 1, /* Shared, while a capture has the file open. */
	LOCK_SENDERS	 /* From here on: shared, by the process with that address and slot. */
};

/* Exclusive, for one append. The kernel does not name its holder, so its length is that pid. */
#define LOCK_TURN (UINT64_C(3) << 61)

struct file_header {
	uint32_t magic;
	uint16_t major;
	uint16_t minor;
	uint64_t end; /* Reserved, so readers ignore it: the end of the whole records, and STOPPED.
		       */
	uint32_t snap_length;
	uint32_t link_type;
};

struct record_header {
	uint32_t seconds;
	uint32_t microseconds;
	uint32_t captured;
	uint32_t length;
};

static_assert(sizeof(struct file_header) == 24, "pcap's file header");
static_assert(sizeof(struct record_header) == 16, "pcap's record header");

static bool try_turn(int fd)
{
	return sv_file_lock_range(fd, (off_t)LOCK_TURN, getpid(), F_WRLCK);
}

static void end_turn(int fd)
{
	sv_file_lock_range(fd, (off_t)LOCK_TURN, 0, F_UNLCK);
}

static bool holder_is_stopped(int fd)
{
	struct flock range = { .l_type = F_WRLCK, .l_start = (off_t)LOCK_TURN, .l_len = 1 };

	return fcntl(fd, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK &&
	       sv_process_is_stopped((pid_t)range.l_len);
}

/*
 * Waits while the file grows, or while the holder only lacks a processor. The pauses lengthen, so
 * that many waiters do not take that processor themselves.
 */
static bool take_turn(int fd)
{
	uint64_t pause = SHORTEST_PAUSE;
	uint64_t last_growth = 0;
	off_t last_size = 0;

	while (!try_turn(fd)) {
		const struct timespec interval = sv_timespec(pause);
		off_t size = lseek(fd, 0, SEEK_END);

		if (!last_growth || size != last_size)
			last_growth = sv_now();
		last_size = size;

		uint64_t stalled = sv_now() - last_growth;

		if (stalled >= PATIENCE ||
		    (stalled >= PATIENCE_IF_STOPPED && holder_is_stopped(fd)))
			return false;
		syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &interval, NULL);
		pause = SV_MIN(2 * pause, LONGEST_PAUSE);
	}
	return true;
}

bool sv_capture_is_in_use(int fd)
{
	return sv_file_is_locked(fd, (off_t)LOCK_IN_USE);
}

static uint64_t lock_of_sender(const union ibv_gid *gid, uint16_t slot)
{
	return LOCK_SENDERS + (sv_hash(gid, sizeof(*gid)) >> 14 << 12 | slot);
}

void sv_capture_declare_sender(struct sv_capture *capture, const union ibv_gid *gid, uint16_t slot)
{
	sv_file_lock(capture->fd, (off_t)lock_of_sender(gid, slot), F_RDLCK);
}

bool sv_capture_has_sender(struct sv_capture *capture, const union ibv_gid *gid, uint16_t slot)
{
	uint64_t lock = lock_of_sender(gid, slot);
	uint64_t *known = &capture->senders[sv_slot_row(slot)];
	struct flock range = { .l_type = F_WRLCK, .l_start = (off_t)lock, .l_len = 1 };

	/* Unlike F_OFD_GETLK, this finds the declarations of our own shards too. */
	if (*known != lock && fcntl(capture->fd, F_GETLK, &range) == 0 && range.l_type != F_UNLCK)
		*known = lock;
	return *known == lock;
}

/* Returns 0 or an errno. */
static int write_end(int fd, uint64_t end)
{
	return sv_quiet_write_at(fd, &end, sizeof(end), offsetof(struct file_header, end));
}

/* During a turn. Returns the header's `end`, or 0 if the file holds no capture of ours. */
static uint64_t mend(int fd)
{
	struct file_header header;
	uint64_t size = (uint64_t)lseek(fd, 0, SEEK_END);

	if (lseek(fd, 0, SEEK_SET) != 0 ||
	    sv_fd_read(fd, &header, sizeof(header)) != sizeof(header) || header.magic != PCAP_MAGIC)
		return 0;

	uint64_t end = header.end & ~STOPPED;

	if (end < sizeof(header) || end > size || (end < size && ftruncate(fd, (off_t)end) != 0))
		return 0;
	return header.end;
}

void sv_capture_mend(int fd)
{
	if (!take_turn(fd))
		return;
	mend(fd);
	end_turn(fd);
}

/* During a turn. Returns 0 or an errno. */
static int start_file(const struct sv_capture *capture)
{
	const struct file_header header = {
		.magic = PCAP_MAGIC,
		.major = 2,
		.minor = 4,
		.end = sizeof(header),
		.snap_length = UINT16_MAX,
		.link_type = LINKTYPE_ETHERNET,
	};

	if (capture->regular && ftruncate(capture->fd, 0) != 0)
		return errno;
	return sv_quiet_write_at(capture->fd, &header, sizeof(header), 0);
}

static void stop(struct sv_capture *capture, int error)
{
	errno = error;
	sv_log(capture->log, SV_LOG_WARN,
	       "cannot write the capture %.600s: %m; capturing stops, and the program goes on",
	       capture->path);
	sv_capture_close(capture);
}

static int open_file(struct sv_capture *capture)
{
	struct stat file;

	capture->fd = sv_fd_own((int)syscall(SYS_openat, AT_FDCWD, capture->path,
					     O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666));
	if (capture->fd < 0 || fstat(capture->fd, &file) != 0 ||
	    lseek(capture->fd, 0, SEEK_SET) < 0)
		return errno;
	capture->regular = S_ISREG(file.st_mode);
	capture->id = ((uint64_t)file.st_dev << 40 ^ file.st_ino) << 1 | 1;
	capture->records = malloc(RECORDS_SIZE);
	capture->room = RECORDS_SIZE;
	return capture->records ? 0 : ENOMEM;
}

int sv_capture_open(struct sv_capture *capture, const char *path, const struct sv_log *log,
		    bool afresh)
{
	*capture = (struct sv_capture){ .fd = -1, .owner = getpid(), .path = path, .log = log };

	int error = open_file(capture);

	if (error) {
		sv_capture_close(capture);
		return error;
	}
	sv_file_lock(capture->fd, (off_t)LOCK_IN_USE, F_RDLCK);
	if (!take_turn(capture->fd))
		return 0;
	if (!capture->regular || (afresh && !sv_capture_is_in_use(capture->fd)) ||
	    !mend(capture->fd))
		error = start_file(capture);
	end_turn(capture->fd);
	if (error)
		stop(capture, error);
	return 0;
}

/* During a turn. Returns 0; ECANCELED if another process has stopped the capture; or an errno. */
static int append(const struct sv_capture *capture, size_t size)
{
	if (!capture->regular)
		return sv_quiet_write(capture->fd, capture->records, size);

	uint64_t end = mend(capture->fd);
	int error = 0;

	if (end & STOPPED)
		return ECANCELED;
	if (!end) {
		/* The user has emptied the file. */
		end = sizeof(struct file_header);
		error = start_file(capture);
	}
	if (!error)
		error = sv_quiet_write_at(capture->fd, capture->records, size, (off_t)end);
	if (!error)
		return write_end(capture->fd, end + size);
	mend(capture->fd);
	write_end(capture->fd, end | STOPPED);
	return error;
}

void sv_capture_close(struct sv_capture *capture)
{
	if (capture->used && capture->owner == getpid() && try_turn(capture->fd)) {
		append(capture, capture->used);
		end_turn(capture->fd);
	}
	sv_fd_close(&capture->fd);
	free(capture->records);
	capture->records = NULL;
	capture->used = 0;
	capture->id = 0;
	capture->regular = false;
}

/* False if the turn is not to be had. */
static bool begin_writing(struct sv_capture *capture)
{
	bool was_blocked = capture->blocked;

	capture->blocked = !(was_blocked ? try_turn(capture->fd) : take_turn(capture->fd));
	if (capture->blocked && !was_blocked)
		sv_log(capture->log, SV_LOG_WARN,
		       "a stopped process holds the capture %.600s; this one keeps up to %zu MiB "
		       "of "
		       "packets in memory until it continues",
		       capture->path, MOST_KEPT >> 20);
	return !capture->blocked;
}

static void write_records(struct sv_capture *capture)
{
	int error = append(capture, capture->used);

	end_turn(capture->fd);
	capture->used = 0;
	if (error == ECANCELED)
		sv_capture_close(capture);
	else if (error)
		stop(capture, error);
}

static void flush(struct sv_capture *capture)
{
	int saved = errno;

	if (capture->used && begin_writing(capture))
		write_records(capture);
	errno = saved;
}

static bool has_room(const struct sv_capture *capture)
{
	return capture->used + sizeof(struct record_header) + SV_MAX_FRAME_SIZE <= capture->room;
}

static bool make_room(struct sv_capture *capture)
{
	if (!has_room(capture))
		flush(capture);
	if (!capture->records || has_room(capture))
		return capture->records;

	uint8_t *larger =
		capture->room < MOST_KEPT ? realloc(capture->records, 2 * capture->room) : NULL;

	if (larger) {
		capture->records = larger;
		capture->room *= 2;
	} else if (!capture->left_out++) {
		sv_log(capture->log, SV_LOG_WARN,
		       "the capture %.600s is still held, and now leaves packets out",
		       capture->path);
	}
	return larger;
}

static void add_frame(struct sv_capture *capture, const struct sv_envelope *envelope,
		      const struct sv_packet *packet, const uint8_t *payload)
{
	struct record_header header;

	if (!make_room(capture))
		return;

	uint64_t now = sv_clock_read(CLOCK_REALTIME);
	uint8_t *frame = capture->records + capture->used + sizeof(header);
	uint32_t size = (uint32_t)sv_frame_build(frame, envelope, packet, payload);

	if (packet->flags & SV_PACKET_CORRUPT)
		frame[size - 1] ^= 1;
	header = (struct record_header){ (uint32_t)(now / SV_SECOND),
					 (uint32_t)(now % SV_SECOND / SV_MICROSECOND), size, size };
	memcpy(frame - sizeof(header), &header, sizeof(header));
	capture->used += sizeof(header) + size;
}

void sv_capture_add(struct sv_capture *capture, const struct sv_route *route, uint32_t src_qp,
		    const struct sv_packet *packet, const uint8_t *payload)
{
	const struct sv_envelope envelope = { route, sv_frame_source_port(src_qp), 0 };

	for (uint32_t i = 0; i < sv_packet_count(packet); i++) {
		struct sv_packet single = sv_packet_slice(packet, i, 1);

		if (single.length > SV_MAX_MTU)
			break;
		add_frame(capture, &envelope, &single,
			  i ? payload + ((size_t)i << packet->mtu_shift) : payload);
	}
	flush(capture);
}
