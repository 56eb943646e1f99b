/*
 * Where in the program an object was created.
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
};

struct sv_origin_text {
	char text[280];
};

/* Loads all that the other two need, since they run under our lock. That must be free now. */
void sv_symbols_init(struct sv_symbols *symbols);

void sv_origin_take(const struct sv_symbols *symbols, struct sv_origin *origin);

/* Such as "setup (ping.c:42), from main (ping.c:97)". */
void sv_origin_describe(struct sv_symbols *symbols, const struct sv_origin *origin,
			struct sv_origin_text *text);

#endif
