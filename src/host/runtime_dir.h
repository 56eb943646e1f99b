/* A directory that only this user can enter, for the few things that must have a path. */
#ifndef SV_HOST_RUNTIME_DIR_H
#define SV_HOST_RUNTIME_DIR_H

#include <stdbool.h>

#define SV_RUNTIME_DIR_SIZE 256

/* The loader would split or expand a path in LD_PRELOAD that has one of these. */
#define SV_LOADER_CHARACTERS " :$"

/*
 * Finds or makes softverbs-UID in the first of $XDG_RUNTIME_DIR, $TMPDIR, /tmp, /var/tmp and
 * /dev/shm that can be written. Its path has none of SV_LOADER_CHARACTERS. False if none can be.
 */
bool sv_runtime_dir(char path[SV_RUNTIME_DIR_SIZE]);

#endif
