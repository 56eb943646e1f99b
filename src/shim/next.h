/*
 * Finds the definition that a hook displaces: libc's, or that of a later preloaded library.
 *
 *	SV_DECLARE_NEXT(close);
 *	SV_EXPORT int close(int fd) { return SV_NEXT(close)(fd); }
 *
 * dlsym() is not safe in a signal handler or after vfork(), so each definition is looked up when
 * the library loads. Only a call from a constructor that runs before ours looks it up by itself.
 * The name must be one that libc exports at a default version: __xstat and its kin are not.
 */
#ifndef SV_SHIM_NEXT_H
#define SV_SHIM_NEXT_H

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>

#include "base/compiler.h"

typedef void (*sv_any_function)(void);

static inline sv_any_function sv_next_find(_Atomic sv_any_function *cache, const char *name)
{
	sv_any_function next = atomic_load_explicit(cache, memory_order_relaxed);

	if (sv_unlikely(!next)) {
		int saved = errno;

		next = (sv_any_function)dlsym(RTLD_NEXT, name);
		atomic_store_explicit(cache, next, memory_order_relaxed);
		errno = saved;
	}
	return next;
}

#define SV_NEXT(name) ((__typeof__(&(name)))sv_next_find(&sv_next_##name, #name))

#define SV_DECLARE_NEXT(name)                                              \
	static _Atomic sv_any_function sv_next_##name;                     \
	__attribute__((constructor)) static void sv_find_next_##name(void) \
	{                                                                  \
		/* The program must not find our failure in dlerror(). */  \
		if (!sv_next_find(&sv_next_##name, #name))                 \
			(void)dlerror();                                   \
	}                                                                  \
	struct sv_takes_a_semicolon

#endif
