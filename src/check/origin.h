/*
 * Where in the program an object was created, or a request posted.
 *
 * Names and lines come from elfutils' libdw, which is loaded only for --check. Without it, or
 * without debugging information, a place is a file and an offset, as addr2line takes them.
 */
#ifndef SV_CHECK_ORIGIN_H
#define SV_CHECK_ORIGIN_H

#include <stdint.h>

#include "device/object.h"

struct sv_symbols {
	uintptr_t own_start; /* This library's code, which no origin includes. */
	uintptr_t own_end;
	struct sv_libdw *libdw; /* NULL if it is not installed. */
	void *stacks;		/* Every struct sv_stack, in a tree of tsearch(). */
};

struct sv_origin_text {
	char text[280];
};

/* Loads all that the others need, since they run under our lock. That must be free now. */
void sv_symbols_init(struct sv_symbols *symbols);

void sv_origin_take(struct sv_symbols *symbols, struct sv_origin *origin);
/* The same for what backtrace() gave earlier, inside this library. */
struct sv_origin sv_origin_of(struct sv_symbols *symbols, void *const *frames, int count);

/*
 * Whether one of the calls is in a library or program of this name. "libuct" and "uct" both name
 * libuct.so.0 and libuct_ib.so.0; a pattern of the shell must match the file's whole name.
 */
bool sv_origin_passes(struct sv_origin origin, const char *library);

/*
 * Such as "setup (ping.c:42), from main (ping.c:97)". These are the user's own places, if there
 * are any, and not those of the libraries in between.
 */
void sv_origin_describe(struct sv_symbols *symbols, const struct sv_origin *origin,
			struct sv_origin_text *text);
/* The same, worked out once for each origin. The text lasts for good. */
const char *sv_origin_text(struct sv_symbols *symbols, struct sv_origin origin);

#endif
