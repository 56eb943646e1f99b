#include "host/board.h"

#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/passing.h"
#include "base/quiet_write.h"
#include "host/registry.h"

/* With the version of struct sv_sheet. */
#define DOOR "rules/1"
#define PEN "rules/pen"
#define PEN_PATIENCE (20 * SV_SECOND)

enum {
	MOST_ADMITTED_AT_ONCE = SOMAXCONN,
	MOST_READINGS = 100
};

/* It is the owner's alone, on every --addr host, whoever else --share-with lets in. */
static struct sv_registry owner(void)
{
	struct sv_registry registry;

	sv_users_init(&registry.users);
	(void)snprintf(registry.prefix, sizeof(registry.prefix), "softverbs/%u/host/",
		       registry.users.owner);
	return registry;
}

static off_t place_of(uint64_t edition)
{
	return (off_t)(sizeof(edition) + edition % 2 * sizeof(struct sv_sheet));
}

static int publish(int file, const struct sv_sheet *sheet)
{
	int error = sv_quiet_write_at(file, sheet, sizeof(*sheet), place_of(sheet->edition));

	return error ? error : sv_quiet_write_at(file, &sheet->edition, sizeof(sheet->edition), 0);
}

int sv_board_create(struct sv_board *board)
{
	const struct sv_registry registry = owner();
	int error;

	*board = SV_NO_BOARD;
	if ((board->file = sv_fd_own(memfd_create("softverbs-rules", MFD_CLOEXEC))) < 0 ||
	    (board->bell = sv_fd_own(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))) < 0 ||
	    (board->door = sv_registry_listen(&registry, DOOR)) < 0)
		error = errno;
	else
		error = publish(board->file, &(struct sv_sheet){ 0 });
	if (error)
		sv_board_close(board);
	return error;
}

int sv_board_knock(void)
{
	const struct sv_registry registry = owner();

	return sv_registry_connect(&registry, DOOR);
}

int sv_board_enter(struct sv_board *board, int connection, int patience_ms)
{
	struct pollfd answer = { .fd = connection, .events = POLLIN };
	struct timespec patience = { patience_ms / 1000, patience_ms % 1000 * 1000000L };
	int fds[3];
	char body;

	while (syscall(SYS_ppoll, &answer, 1, &patience, NULL, 0) < 0 && errno == EINTR)
		;
	if (sv_take_descriptors(connection, (struct iovec){ &body, 1 }, fds, SV_COUNT_OF(fds)) < 0)
		return errno;
	*board = (struct sv_board){ fds[0], fds[1], fds[2] };
	if (board->bell >= 0)
		return 0;
	sv_board_close(board);
	return ECONNRESET;
}

void sv_board_admit(const struct sv_board *board)
{
	const struct sv_registry registry = owner();
	const int fds[] = { board->door, board->file, board->bell };

	for (int i = 0; i < MOST_ADMITTED_AT_ONCE; i++) {
		int connection = sv_registry_accept(&registry, board->door);

		if (connection < 0 && errno != EACCES)
			return;
		if (connection >= 0)
			sv_pass_descriptors(connection, (struct iovec){ &(char){ 0 }, 1 }, fds,
					    SV_COUNT_OF(fds));
		sv_fd_close(&connection);
	}
}

void sv_board_close(struct sv_board *board)
{
	sv_fd_close(&board->door);
	sv_fd_close(&board->file);
	sv_fd_close(&board->bell);
}

bool sv_board_read(const struct sv_board *board, struct sv_sheet *sheet)
{
	uint64_t before;
	uint64_t after;

	for (int i = 0; i < MOST_READINGS; i++) {
		if (!sv_fd_read_at(board->file, &before, sizeof(before), 0) ||
		    !sv_fd_read_at(board->file, sheet, sizeof(*sheet), place_of(before)) ||
		    !sv_fd_read_at(board->file, &after, sizeof(after), 0))
			return false;
		if (before != after)
			continue;
		sheet->count = SV_MIN(sheet->count, SV_BOARD_ROOM);
		for (uint32_t at = 0; at < sheet->count; at++)
			sheet->postings[at].rule[SV_POSTING_SIZE - 1] = '\0';
		return true;
	}
	return false;
}

void sv_board_ring(const struct sv_board *board)
{
	sv_fd_write(board->bell, &(uint64_t){ 1 }, sizeof(uint64_t));
}

int sv_board_write(const struct sv_board *board, struct sv_sheet *sheet)
{
	sheet->edition++;

	int error = publish(board->file, sheet);

	sv_board_ring(board);
	return error;
}

int sv_board_take_pen(void)
{
	const struct sv_registry registry = owner();
	uint64_t deadline = sv_now() + PEN_PATIENCE;
	int pen;

	while ((pen = sv_registry_hold(&registry, PEN)) < 0 && errno == EADDRINUSE &&
	       sv_now() < deadline)
		sv_sleep(SV_MILLISECOND);
	return pen;
}
