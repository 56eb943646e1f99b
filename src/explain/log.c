#include "explain/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/quiet_write.h"
#include "explain/journal.h"

enum {
	LINE_SIZE = 1024,
	RATION_LINES = 5,
	RATION_SECONDS = 10
};

/* The file is opened for each line, so that it can be rotated. */
static int open_file(const struct sv_log *log)
{
	if (!log->file || !log->file[0])
		return -1;
	return (int)syscall(SYS_openat, AT_FDCWD, log->file,
			    O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0666);
}

void sv_log_keep_file(struct sv_log *log)
{
	log->kept_file = sv_fd_own(open_file(log));
}

/* Seconds since 1970, as in a capture. A calendar date would take a lock of the program's. */
static size_t stamp(char line[LINE_SIZE])
{
	uint64_t now = sv_clock_read(CLOCK_REALTIME);

	return (size_t)snprintf(line, LINE_SIZE, "%" PRIu64 ".%06" PRIu64 " pid %d ",
				now / SV_SECOND, now % SV_SECOND / SV_MICROSECOND, getpid());
}

static void emit(const struct sv_log *log, const char *text)
{
	char line[LINE_SIZE + 16];
	int saved = errno;
	int fd = open_file(log);
	int file = fd < 0 && log->kept_file > 0 ? log->kept_file : fd;
	size_t size = file >= 0 ? stamp(line) : 0;

	size += (size_t)snprintf(line + size, sizeof(line) - size, "softverbs: ");
	for (; *text && size < LINE_SIZE; text++) {
		unsigned char byte = (unsigned char)*text;

		if (byte < ' ' || byte == 0x7f)
			size += (size_t)snprintf(line + size, sizeof(line) - size, "\\x%02x", byte);
		else
			line[size++] = *text;
	}
	line[size++] = '\n';
	sv_quiet_write(file >= 0 ? file : STDERR_FILENO, line, size);
	sv_fd_close(&fd);
	errno = saved;
}

SV_COLD void sv_log(const struct sv_log *log, enum sv_log_level level, const char *format, ...)
{
	char text[LINE_SIZE];
	va_list arguments;

	if (!sv_log_wants(log, level))
		return;
	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	emit(log, text);
}

static uint32_t coarse_seconds(void)
{
	return (uint32_t)(sv_clock_read(CLOCK_MONOTONIC_COARSE) / SV_SECOND);
}

bool sv_log_admits(const struct sv_log *log, enum sv_log_level level, enum sv_cause cause)
{
	const struct sv_log_ration *ration = &log->rations[cause % SV_CAUSE_LIMIT];

	return sv_log_wants(log, level) && (ration->lines < RATION_LINES ||
					    coarse_seconds() - ration->period >= RATION_SECONDS);
}

/* Counts a line against its cause's ration, and returns how many this period has seen. */
static uint32_t count_line(struct sv_log *log, enum sv_cause cause)
{
	struct sv_log_ration *ration = &log->rations[cause % SV_CAUSE_LIMIT];
	uint32_t now = coarse_seconds();

	if (sv_log_wants(log, SV_LOG_INFO))
		return 1;
	if (!ration->lines || now - ration->period >= RATION_SECONDS) {
		ration->period = now;
		ration->lines = 0;
	}
	return ++ration->lines;
}

__attribute__((format(printf, 5, 0))) static int explain(struct sv_log *log,
							 enum sv_log_level level,
							 enum sv_cause cause, const char *subject,
							 const char *format, va_list arguments)
{
	const struct sv_cause_info *info = sv_cause_info(cause);
	char text[LINE_SIZE / 2];
	uint32_t lines = sv_log_wants(log, level) ? count_line(log, cause) : UINT32_MAX;

	if (lines > RATION_LINES && !log->journal)
		return info->error;
	(void)vsnprintf(text, sizeof(text), format, arguments);
	sv_journal_note(log, level <= SV_LOG_WARN ? SV_ENTRY_EXPLANATION : SV_ENTRY_REFUSAL,
			info->name, NULL, "%s%s%s", subject ? subject : "", subject ? ": " : "",
			text);
	if (lines > RATION_LINES)
		return info->error;
	sv_log(log, level, "%s%s%s%s%s [%s]%s", subject ? subject : "", subject ? ": " : "", text,
	       info->fix[0] ? "; " : "", info->fix, info->name,
	       lines == RATION_LINES ? " (more like this are held back; --log info shows all)"
				     : "");
	return info->error;
}

SV_COLD int sv_explain(struct sv_log *log, enum sv_log_level level, enum sv_cause cause,
		       const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	int error = explain(log, level, cause, NULL, format, arguments);

	va_end(arguments);
	return error;
}

SV_COLD int sv_refuse_at(struct sv_log *log, enum sv_log_level level, enum sv_cause cause,
			 const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	int error = explain(log, level, cause, log->verb, format, arguments);

	va_end(arguments);
	return error;
}

SV_COLD int sv_refuse_system(struct sv_log *log, int error, const char *what)
{
	char buffer[64];

	sv_refuse_at(log, SV_LOG_WARN, error == ENOMEM ? SV_CAUSE_NO_MEMORY : SV_CAUSE_SYSTEM,
		     "cannot %s: %s%s", what, strerror_r(error, buffer, sizeof(buffer)),
		     error == EMFILE ? "; raise ulimit -n" : "");
	return error > 0 ? error : EIO;
}

SV_COLD void sv_reason_set(struct sv_reason *reason, enum sv_cause cause, const char *format, ...)
{
	va_list arguments;

	reason->cause = cause;
	va_start(arguments, format);
	(void)vsnprintf(reason->text, sizeof(reason->text), format, arguments);
	va_end(arguments);
}
