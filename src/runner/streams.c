#include "runner/streams.h"

#include <poll.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "cli/command.h"
#include "cli/text.h"

/* As much as a pipe holds, so one read empties it. */
#define CHUNK 65536

bool sv_streams_init(struct sv_streams *streams)
{
	for (int fd = 0; fd < SV_STREAM_COUNT; fd++) {
		/* What is typed could go to only one of the runs. */
		if (fd == STDIN_FILENO && isatty(fd))
			close(fd);
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			return sv_fail(false, "cannot open /dev/null: %m");
	}
	*streams = (struct sv_streams){ .input_start = lseek(STDIN_FILENO, 0, SEEK_CUR),
					.input_copy = -1 };
	return streams->input_start >= 0 ||
	       (streams->input_copy = memfd_create("softverbs-input", MFD_CLOEXEC)) >= 0 ||
	       sv_fail(false, "cannot keep the input for each run: %m");
}

static bool open_pipe(struct sv_streams *streams, int fd)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) != 0)
		return sv_fail(false, "cannot make a pipe: %m");
	streams->ours[fd] = ends[fd == STDIN_FILENO];
	streams->theirs[fd] = ends[fd != STDIN_FILENO];
	return fcntl(streams->ours[fd], F_SETFL, O_NONBLOCK) == 0;
}

bool sv_streams_open(struct sv_streams *streams, unsigned int use)
{
	for (int fd = 0; fd < SV_STREAM_COUNT; fd++)
		streams->ours[fd] = streams->theirs[fd] = -1;
	streams->use = use;
	streams->input_given = 0;
	streams->output_size = 0;
	if (streams->input_copy < 0)
		lseek(STDIN_FILENO, streams->input_start, SEEK_SET);
	else if (!open_pipe(streams, STDIN_FILENO))
		return false;
	return use == SV_OUTPUT_SHOWN ||
	       (open_pipe(streams, STDOUT_FILENO) && open_pipe(streams, STDERR_FILENO));
}

void sv_streams_install(const struct sv_streams *streams)
{
	for (int fd = 0; fd < SV_STREAM_COUNT; fd++)
		if (streams->theirs[fd] >= 0)
			dup2(streams->theirs[fd], fd);
}

void sv_streams_hand_over(struct sv_streams *streams)
{
	for (int fd = 0; fd < SV_STREAM_COUNT; fd++)
		sv_fd_close(&streams->theirs[fd]);
}

static bool write_all(int fd, const char *bytes, size_t size)
{
	while (size) {
		ssize_t written = write(fd, bytes, size);

		if (written < 0 && errno != EAGAIN)
			return false;
		if (written < 0)
			poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, -1);
		bytes += SV_MAX(written, 0);
		size -= (size_t)SV_MAX(written, 0);
	}
	return true;
}

static bool needs_more_input(const struct sv_streams *streams)
{
	return streams->ours[STDIN_FILENO] >= 0 && !streams->input_has_ended &&
	       streams->input_given == lseek(streams->input_copy, 0, SEEK_END);
}

static void take_input(struct sv_streams *streams)
{
	char bytes[CHUNK];
	ssize_t size = read(STDIN_FILENO, bytes, sizeof(bytes));

	if (size >= 0 || errno != EAGAIN)
		streams->input_has_ended =
			size <= 0 || !write_all(streams->input_copy, bytes, (size_t)size);
}

static void give_input(struct sv_streams *streams)
{
	char bytes[CHUNK];
	ssize_t size = pread(streams->input_copy, bytes, sizeof(bytes), streams->input_given);
	ssize_t given = size > 0 ? write(streams->ours[STDIN_FILENO], bytes, (size_t)size) : 0;

	if (given > 0)
		streams->input_given += given;
	else if (given == 0 || errno != EAGAIN)
		sv_fd_close(&streams->ours[STDIN_FILENO]);
}

static void take_output(struct sv_streams *streams, int fd)
{
	char bytes[CHUNK];
	ssize_t size = read(streams->ours[fd], bytes, sizeof(bytes));

	if (size == 0)
		sv_fd_close(&streams->ours[fd]);
	if (size > 0 && (streams->use & SV_OUTPUT_SHOWN))
		write_all(fd, bytes, (size_t)size);
	for (ssize_t i = SV_MAX(size - SV_OUTPUT_TAIL, 0); i < size; i++)
		streams->tail[streams->output_size++ % SV_OUTPUT_TAIL] = bytes[i];
}

bool sv_streams_serve(struct sv_streams *streams, int other, uint64_t deadline)
{
	bool needs_input = needs_more_input(streams);
	struct pollfd waits[] = {
		{ needs_input ? STDIN_FILENO : streams->ours[STDIN_FILENO],
		  needs_input ? POLLIN : POLLOUT, 0 },
		{ streams->ours[STDOUT_FILENO], POLLIN, 0 },
		{ streams->ours[STDERR_FILENO], POLLIN, 0 },
		{ other, POLLIN, 0 },
	};
	uint64_t now = sv_now();

	if (now >= deadline)
		return false;

	const struct timespec wait = sv_timespec(deadline - now);

	ppoll(waits, SV_COUNT_OF(waits), &wait, NULL);
	if (waits[STDIN_FILENO].revents && needs_input)
		take_input(streams);
	else if (waits[STDIN_FILENO].revents)
		give_input(streams);
	for (int fd = STDOUT_FILENO; fd < SV_STREAM_COUNT; fd++)
		if (waits[fd].revents)
			take_output(streams, fd);
	return true;
}

json_t *sv_streams_close(struct sv_streams *streams)
{
	char text[SV_OUTPUT_TAIL];

	sv_streams_hand_over(streams);
	for (int fd = 0; fd < SV_STREAM_COUNT; fd++) {
		if (fd != STDIN_FILENO && streams->ours[fd] >= 0)
			take_output(streams, fd);
		sv_fd_close(&streams->ours[fd]);
	}

	size_t size = SV_MIN(streams->output_size, SV_OUTPUT_TAIL);

	for (size_t i = 0; i < size; i++) {
		char byte = streams->tail[(streams->output_size - size + i) % SV_OUTPUT_TAIL];

		text[i] = byte ? byte : ' ';
	}
	return streams->use & SV_OUTPUT_KEPT ? sv_text_json(text, size) : NULL;
}
