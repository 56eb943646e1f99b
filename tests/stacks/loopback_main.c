/*
 * Runs the steps that its arguments name, and says so after each:
 *   write      a WRITE that succeeds
 *   unmapped   a WRITE into memory that is gone
 *   crash      the program's own invalid access
 */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "loopback.h"

static void crash(void)
{
	volatile char *forbidden = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	*forbidden = 1;
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		if (strcmp(argv[i], "crash") == 0)
			crash();
		else
			loopback_write(strcmp(argv[i], "unmapped") == 0);
		printf("done: %s\n", argv[i]);
		fflush(stdout);
	}
	return 0;
}
