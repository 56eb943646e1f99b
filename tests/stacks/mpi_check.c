/*
 * Point-to-point, allreduce, alltoall and one-sided calls, at eager and rendezvous sizes, with
 * every word checked. Each rank then prints how many bytes it handed to other ranks.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(#condition, __func__))

enum {
	MAX_WORDS = 1 << 16,
	MAX_RANKS = 8
};

static int rank, ranks, left, right;
static long sent[MAX_WORDS * MAX_RANKS], received[MAX_WORDS * MAX_RANKS];
static size_t bytes_to_others;

static void give_up(const char *condition, const char *function)
{
	fprintf(stderr, "rank %d: %s: failed: %s\n", rank, function, condition);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

/* Unlike any word between other ranks, at another index, or in a message of another length. */
static long word(int from, int to, int words, int index)
{
	return (long)from << 48 | (long)to << 40 | (long)words << 20 | index;
}

static void fill(long *buffer, int to, int words)
{
	for (int i = 0; i < words; i++)
		buffer[i] = word(rank, to, words, i);
	if (to != rank)
		bytes_to_others += words * sizeof(*buffer);
}

static int holds(const long *buffer, int from, int to, int words)
{
	for (int i = 0; i < words; i++)
		if (buffer[i] != word(from, to, words, i))
			return 0;
	return 1;
}

static void point_to_point(int words)
{
	fill(sent, right, words);
	MPI_Sendrecv(sent, words, MPI_LONG, right, 0, received, words, MPI_LONG, left, 0,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	REQUIRE(holds(received, left, rank, words));
}

static void allreduce(int words)
{
	for (int i = 0; i < words; i++)
		sent[i] = (long)(rank + 1) * (i + 1);
	MPI_Allreduce(sent, received, words, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < words; i++)
		REQUIRE(received[i] == (long)ranks * (ranks + 1) / 2 * (i + 1));
}

static void alltoall(int words)
{
	for (int to = 0; to < ranks; to++)
		fill(&sent[to * words], to, words);
	MPI_Alltoall(sent, words, MPI_LONG, received, words, MPI_LONG, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		REQUIRE(holds(&received[from * words], from, rank, words));
}

static void put_and_get(MPI_Win window, const long *exposed, int words)
{
	fill(sent, right, words);
	MPI_Win_fence(0, window);
	MPI_Put(sent, words, MPI_LONG, right, 0, words, MPI_LONG, window);
	MPI_Win_fence(0, window);
	REQUIRE(holds(exposed, left, rank, words));
	MPI_Get(received, words, MPI_LONG, right, 0, words, MPI_LONG, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	REQUIRE(holds(received, rank, right, words));
}

/* Each rank draws a ticket from a counter on rank 0. Together they must hold each ticket once. */
static void draw_tickets(MPI_Win window)
{
	long one = 1, ticket, bit, drawn;

	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
	MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, MAX_WORDS, MPI_SUM, window);
	MPI_Win_unlock(0, window);
	REQUIRE(ticket >= 0 && ticket < ranks);
	bit = 1L << ticket;
	MPI_Allreduce(&bit, &drawn, 1, MPI_LONG, MPI_BOR, MPI_COMM_WORLD);
	REQUIRE(drawn == (1L << ranks) - 1);
}

int main(int argc, char **argv)
{
	static long exposed[MAX_WORDS + 1];
	MPI_Win window;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	REQUIRE(ranks <= MAX_RANKS);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	MPI_Win_create(exposed, sizeof(exposed), sizeof(*exposed), MPI_INFO_NULL, MPI_COMM_WORLD,
		       &window);

	for (int words = 1; words <= MAX_WORDS; words *= 16) {
		point_to_point(words);
		allreduce(words);
		alltoall(words);
		put_and_get(window, exposed, words);
	}
	draw_tickets(window);

	MPI_Win_free(&window);
	printf("rank %d: checked; gave %zu bytes\n", rank, bytes_to_others);
	MPI_Finalize();
	return EXIT_SUCCESS;
}
