#include "tap/capture.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/hash.h"
#include "base/quiet_write.h"

#define PCAP_MAGIC 0xa1b2c3d4U /* Times in microseconds; fields in the writer's byte order. */
#define LINKTYPE_ETHERNET 1

#define STOPPED (UINT64_C(1) << 63)
#define RECORDS_SIZE ((size_t)128 * 1024)
#define LOCK_PATIENCE (2 * SV_SECOND)
#define LOCK_PAUSE (20 * SV_MICROSECOND)

/* The bytes of the file that stand for its locks. */
enum lock {
	LOCK_TURN,   /* Exclusive, for one append. */
	LOCK_IN_USE, /* Shared, while a capture has the file open. */
	LOCK_SENDERS /* From here on: shared, by the process with that address and slot. */
};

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

static bool set_lock(int fd, uint64_t lock, short type)
{
	struct flock range = { .l_type = type, .l_start = (off_t)lock, .l_len = 1 };

	/* A file system without locks gets a capture all the same. */
	return fcntl(fd, F_OFD_SETLK, &range) == 0 || (errno != EAGAIN && errno != EACCES);
}

/* The wait is bounded, because the holder may be stopped in a debugger. */
static bool take_turn(int fd, uint64_t patience)
{
	uint64_t deadline = sv_now() + patience;
	struct timespec pause = sv_timespec(LOCK_PAUSE);

	while (!set_lock(fd, LOCK_TURN, F_WRLCK)) {
		if (sv_now() >= deadline)
			return false;
		syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &pause, NULL);
	}
	return true;
}

static void end_turn(int fd)
{
	set_lock(fd, LOCK_TURN, F_UNLCK);
}

static bool is_held_by_another(int fd, uint64_t lock)
{
	struct flock range = { .l_type = F_WRLCK, .l_start = (off_t)lock, .l_len = 1 };

	return fcntl(fd, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

bool sv_capture_is_in_use(int fd)
{
	return is_held_by_another(fd, LOCK_IN_USE);
}

static uint64_t lock_of_sender(const union ibv_gid *gid, uint8_t slot)
{
	return LOCK_SENDERS + (sv_hash(gid, sizeof(*gid)) >> 10 << 8 | slot);
}

void sv_capture_declare_sender(struct sv_capture *capture, const union ibv_gid *gid, uint8_t slot)
{
	set_lock(capture->fd, lock_of_sender(gid, slot), F_RDLCK);
}

bool sv_capture_has_sender(struct sv_capture *capture, const union ibv_gid *gid, uint8_t slot)
{
	uint64_t lock = lock_of_sender(gid, slot);

	if (capture->senders[slot] != lock && is_held_by_another(capture->fd, lock))
		capture->senders[slot] = lock;
	return capture->senders[slot] == lock;
}

/* Returns 0 or an errno. */
static int write_at(int fd, uint64_t offset, const void *data, size_t size)
{
	if (lseek(fd, (off_t)offset, SEEK_SET) < 0)
		return errno;
	return sv_quiet_write(fd, data, size);
}

static int write_end(int fd, uint64_t end)
{
	return write_at(fd, offsetof(struct file_header, end), &end, sizeof(end));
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
	if (!take_turn(fd, LOCK_PATIENCE))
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
	return write_at(capture->fd, 0, &header, sizeof(header));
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
	return capture->records ? 0 : ENOMEM;
}

int sv_capture_open(struct sv_capture *capture, const char *path, const struct sv_log *log,
		    bool afresh)
{
	*capture = (struct sv_capture){ .fd = -1, .path = path, .log = log };

	int error = open_file(capture);

	if (error) {
		sv_capture_close(capture);
		return error;
	}
	set_lock(capture->fd, LOCK_IN_USE, F_RDLCK);
	if (!take_turn(capture->fd, LOCK_PATIENCE))
		return 0;
	if (!capture->regular || (afresh && !sv_capture_is_in_use(capture->fd)) ||
	    !mend(capture->fd))
		error = start_file(capture);
	end_turn(capture->fd);
	if (error)
		stop(capture, error);
	return 0;
}

void sv_capture_close(struct sv_capture *capture)
{
	sv_fd_close(&capture->fd);
	free(capture->records);
	capture->records = NULL;
	capture->id = 0;
	capture->regular = false;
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
		error = write_at(capture->fd, end, capture->records, size);
	if (!error)
		return write_end(capture->fd, end + size);
	mend(capture->fd);
	write_end(capture->fd, end | STOPPED);
	return error;
}

static void write_records(struct sv_capture *capture, size_t size)
{
	bool was_blocked = capture->blocked;

	capture->blocked = !take_turn(capture->fd, was_blocked ? 0 : LOCK_PATIENCE);
	if (capture->blocked) {
		if (!was_blocked)
			sv_log(capture->log, SV_LOG_WARN,
			       "a stopped process holds the capture %.600s; this one's packets "
			       "are left out until it continues",
			       capture->path);
		return;
	}

	int error = append(capture, size);

	end_turn(capture->fd);
	if (error == ECANCELED)
		sv_capture_close(capture);
	else if (error)
		stop(capture, error);
}

static void flush(struct sv_capture *capture)
{
	size_t size = capture->used;
	int saved = errno;

	capture->used = 0;
	if (size)
		write_records(capture, size);
	errno = saved;
}

static void add_frame(struct sv_capture *capture, const struct sv_envelope *envelope,
		      const struct sv_packet *packet, const uint8_t *payload)
{
	struct record_header header;

	if (capture->used + sizeof(header) + SV_MAX_FRAME_SIZE > RECORDS_SIZE)
		flush(capture);
	if (!capture->records)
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
