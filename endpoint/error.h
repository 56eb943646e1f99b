/* The calling thread's latest failure: an errno value and a sentence. */
#ifndef SVE_ERROR_H
#define SVE_ERROR_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>

#define SV_PRINTF(fmt, first) __attribute__((cold, format(printf, fmt, first)))

struct sv_failure {
	int error;
	char message[256];
};

/* Control characters become '?', since a message may quote the caller's text. */
SV_PRINTF(3, 0)
void sv_failure_format(struct sv_failure *failure, int error, const char *format, va_list args);

/* These record the thread's failure, set errno and return -1. */
SV_PRINTF(2, 3) int sv_fail(int error, const char *format, ...);
/* For a failed verb or system call: the error's own text is appended. */
SV_PRINTF(2, 3) int sv_fail_call(int error, const char *format, ...);
/* Makes a saved failure the thread's again, after cleaning up. */
int sv_fail_with(const struct sv_failure *failure);

const struct sv_failure *sv_last_failure(void);

/* Providers return an errno value, its negation, or -1 with errno set. */
int sv_verb_error(int result);

/* Fails unless a structure's reserved field is zero, so that later versions can use it. */
int sv_check_reserved(const void *field, size_t size, const char *structure);

#endif
