#include "explain/counter.h"

const char *sv_counter_name(enum sv_counter counter)
{
#define COUNTER(constant, name) name,
	static const char *const names[] = { SV_COUNTERS(COUNTER) };
#undef COUNTER

	return names[counter];
}
