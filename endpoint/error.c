#include "error.h"

#include <errno.h>
#include <softverbs/endpoint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local struct sv_failure last;

const char *sve_last_error(void)
{
	return last.message;
}

const struct sv_failure *sv_last_failure(void)
{
	return &last;
}

void sv_failure_format(struct sv_failure *failure, int error, const char *format, va_list args)
{
	/* An argument may be the message that is being replaced. */
	struct sv_failure fresh = { .error = error ? error : EIO };

	(void)vsnprintf(fresh.message, sizeof(fresh.message), format, args);
	for (char *c = fresh.message; *c; c++) {
		if ((unsigned char)*c < ' ' || *c == '\x7f')
			*c = '?';
	}
	*failure = fresh;
}

int sv_fail_with(const struct sv_failure *failure)
{
	last = *failure;
	errno = last.error;
	return -1;
}

int sv_fail(int error, const char *format, ...)
{
	struct sv_failure failure;
	va_list args;

	va_start(args, format);
	sv_failure_format(&failure, error, format, args);
	va_end(args);
	return sv_fail_with(&failure);
}

int sv_fail_call(int error, const char *format, ...)
{
	struct sv_failure failure;
	char text[64];
	va_list args;

	va_start(args, format);
	sv_failure_format(&failure, error, format, args);
	va_end(args);
	return sv_fail(failure.error, "%s: %s", failure.message,
		       strerror_r(failure.error, text, sizeof(text)));
}

int sv_verb_error(int result)
{
	return result == -1 ? errno : abs(result);
}

int sv_check_reserved(const void *field, size_t size, const char *structure)
{
	const unsigned char *bytes = field;
	unsigned char any = 0;

	for (size_t i = 0; i < size; i++)
		any |= bytes[i];
	if (any)
		return sv_fail(EINVAL, "the reserved field of struct %s is not zero", structure);
	return 0;
}
