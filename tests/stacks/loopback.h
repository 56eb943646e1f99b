/* A small verbs program, for the tests that put one under a debugger, a sanitizer or a JVM. */
#ifndef STACKS_LOOPBACK_H
#define STACKS_LOOPBACK_H

#include <stdbool.h>

/*
 * WRITEs a buffer over a QP that is connected to itself, checks the copy and frees everything.
 * With unmap_target the target is unmapped first, and an error completion is what must follow.
 * Ends the process if anything else happens.
 */
void loopback_write(bool unmap_target);

#endif
