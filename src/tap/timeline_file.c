#include "tap/timeline_file.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "base/file_lock.h"
#include "base/quiet_write.h"

#define HEAD                                                                                   \
	"{\"otherData\":{\"format\":\"softverbs-timeline\",\"version\":1},\"traceEvents\":[\n" \
	"{\"ph\":\"M\",\"pid\":0,\"tid\":0,\"ts\":0,\"name\":\"process_name\","                \
	"\"args\":{\"name\":\"softverbs\"}}"
#define TAIL "\n]}\n"
#define LENGTH(text) (sizeof(text) - 1)

#define PATIENCE (50 * SV_MILLISECOND)
#define LAST_PATIENCE SV_SECOND
#define MOST_KEPT ((size_t)1 << 20)

enum {
	WRITER_BYTE,
	USERS_BYTE
};

static int end_at(int fd, size_t offset)
{
	syscall(SYS_ftruncate, fd, (off_t)offset);
	return sv_quiet_write_at(fd, TAIL, LENGTH(TAIL), (off_t)offset);
}

/* Gives where the closing brackets are, once they are there. Needs the lock. */
static int find_end(int fd, size_t *end)
{
	char last[SV_TIMELINE_LONGEST_LINE];
	off_t size = lseek(fd, 0, SEEK_END);

	*end = LENGTH(HEAD);
	if (size < (off_t)(LENGTH(HEAD) + LENGTH(TAIL)))
		return sv_quiet_write_at(fd, HEAD TAIL, LENGTH(HEAD TAIL), 0);
	*end = (size_t)size - LENGTH(TAIL);
	if (sv_fd_read_at(fd, last, LENGTH(TAIL), (off_t)*end) &&
	    memcmp(last, TAIL, LENGTH(TAIL)) == 0)
		return 0;

	size_t count = SV_MIN(sizeof(last), (size_t)size);

	if (!sv_fd_read_at(fd, last, count, size - (off_t)count))
		return EIO;
	for (*end = (size_t)size; count; count--, --*end)
		if (last[count - 1] == '}' && count < sizeof(last) && *end < (size_t)size &&
		    last[count] == ',' && (*end + 1 == (size_t)size || last[count + 1] == '\n'))
			return end_at(fd, *end);
	return EINVAL;
}

static bool take_turn(int fd, uint64_t patience)
{
	uint64_t deadline = 0;

	while (!sv_file_lock(fd, WRITER_BYTE, F_WRLCK)) {
		if (!deadline)
			deadline = sv_now() + patience;
		if (sv_now() >= deadline)
			return false;
		sv_sleep(20 * SV_MICROSECOND);
	}
	return true;
}

void sv_timeline_file_mend(int fd)
{
	size_t end;

	if (!take_turn(fd, PATIENCE))
		return;
	find_end(fd, &end);
	sv_file_lock(fd, WRITER_BYTE, F_UNLCK);
}

bool sv_timeline_file_is_in_use(int fd)
{
	return sv_file_is_locked(fd, USERS_BYTE);
}

static int prepare(int fd, bool afresh)
{
	char head[LENGTH(HEAD)];
	struct stat status;
	size_t end;

	if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
		return ESPIPE;
	if (!take_turn(fd, LAST_PATIENCE))
		return sv_file_lock(fd, USERS_BYTE, F_RDLCK) ? 0 : errno;
	if (!sv_timeline_file_is_in_use(fd) &&
	    (afresh || !sv_fd_read_at(fd, head, sizeof(head), 0) ||
	     memcmp(head, HEAD, sizeof(head)) != 0))
		syscall(SYS_ftruncate, fd, (off_t)0);

	int error = find_end(fd, &end);

	sv_file_lock(fd, USERS_BYTE, F_RDLCK);
	sv_file_lock(fd, WRITER_BYTE, F_UNLCK);
	return error;
}

int sv_timeline_file_open(struct sv_timeline_file *file, const char *path, bool afresh)
{
	*file = (struct sv_timeline_file){
		.fd = sv_fd_own((int)syscall(SYS_openat, AT_FDCWD, path,
					     O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666)),
	};

	int error = file->fd < 0 ? errno : prepare(file->fd, afresh);

	if (!error && !(file->kept = malloc(MOST_KEPT + LENGTH(TAIL))))
		error = ENOMEM;
	if (error)
		sv_fd_close(&file->fd);
	return error;
}

static int write_kept(struct sv_timeline_file *file, uint64_t patience)
{
	size_t end;

	file->blocked = !take_turn(file->fd, patience);
	if (file->blocked)
		return 0;

	int error = find_end(file->fd, &end);

	file->size = end + file->used + LENGTH(TAIL);
	memcpy(file->kept + file->used, TAIL, LENGTH(TAIL));
	if (!error && file->size <= SV_TIMELINE_LIMIT &&
	    (error = sv_quiet_write_at(file->fd, file->kept, file->used + LENGTH(TAIL),
				       (off_t)end)))
		end_at(file->fd, end);
	file->used = 0;
	sv_file_lock(file->fd, WRITER_BYTE, F_UNLCK);
	return error;
}

void sv_timeline_file_flush(struct sv_timeline_file *file)
{
	if (file->used)
		write_kept(file, LAST_PATIENCE);
}

void sv_timeline_file_close(struct sv_timeline_file *file)
{
	free(file->kept);
	sv_fd_close(&file->fd);
	*file = (struct sv_timeline_file){ .fd = -1 };
}

int sv_timeline_file_append(struct sv_timeline_file *file, const char *lines, size_t size)
{
	if (file->size > SV_TIMELINE_LIMIT)
		return 0;
	if (file->used + size <= MOST_KEPT) {
		memcpy(file->kept + file->used, lines, size);
		file->used += size;
	}

	int saved = errno;
	int error = write_kept(file, file->blocked ? 0 : PATIENCE);

	if (error)
		sv_timeline_file_close(file);
	errno = saved;
	return error;
}
