/*
 * The board: the fault rules of `softverbs inject --all`, with no daemon to keep them.
 *
 * It is three descriptors that every process under those rules has a copy of, so it ends with the
 * last of them. The door is a listening name, at which any holder hands all three to a newcomer.
 * The file has two sheets, of which its first word names the current one, so one write changes
 * every rule or none. The bell then wakes all holders at once.
 */
#ifndef SV_HOST_BOARD_H
#define SV_HOST_BOARD_H

#include <stdbool.h>
#include <stdint.h>

#define SV_BOARD_ROOM 32
#define SV_POSTING_SIZE 160

struct sv_board {
	int door; /* -1 while it is not held. */
	int file;
	int bell; /* An eventfd that nobody reads, to be watched for edges. */
};

struct sv_sheet {
	uint64_t edition;
	uint32_t last_number;
	uint32_t count;
	struct sv_posting {
		uint64_t added; /* CLOCK_MONOTONIC */
		uint32_t number;
		char rule[SV_POSTING_SIZE];
	} postings[SV_BOARD_ROOM]; /* By rising number. */
};

#define SV_NO_BOARD ((struct sv_board){ -1, -1, -1 })

/* Makes an empty board. Returns 0 or an errno: EADDRINUSE if there is one. */
int sv_board_create(struct sv_board *board);
/* A connection on which a holder will answer, or -1 with errno: ECONNREFUSED if there is none. */
int sv_board_knock(void);
/* Waits that long for the answer. Returns 0 or an errno: EAGAIN if it may yet come. */
int sv_board_enter(struct sv_board *board, int connection, int patience_ms);
/* Answers all who have knocked. */
void sv_board_admit(const struct sv_board *board);
void sv_board_close(struct sv_board *board);

bool sv_board_read(const struct sv_board *board, struct sv_sheet *sheet);
/* Makes a changed sheet the next edition. Needs the pen. Returns 0 or an errno. */
int sv_board_write(const struct sv_board *board, struct sv_sheet *sheet);
void sv_board_ring(const struct sv_board *board);
/* The right to create or write, for as long as the descriptor is open; or -1 with errno. */
int sv_board_take_pen(void);

#endif
