/* A write to the device file: checks a command, runs it, and returns its response. */
#ifndef SV_UCMA_COMMAND_H
#define SV_UCMA_COMMAND_H

#include "ucma/channel.h"

/* A descriptor of the program's that is known to be an event channel. */
struct sv_ucma_file {
	int fd;
	struct sv_ucma_key key;
	/* Tells whether another descriptor is one too. */
	bool (*identify)(int fd, struct sv_ucma_key *key);
};

/*
 * Takes the lock itself, and may wait without it for an event. `command` is the program's memory.
 * Returns 0 or an errno.
 */
int sv_ucma_write(struct sv_engine *engine, const struct sv_ucma_file *file, const void *command,
		  size_t size);

#endif
