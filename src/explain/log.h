/* One-line explanations, on stderr or in a file. */
#ifndef SV_EXPLAIN_LOG_H
#define SV_EXPLAIN_LOG_H

#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"
#include "explain/cause.h"

enum sv_log_level {
	SV_LOG_QUIET,
	SV_LOG_WARN,
	SV_LOG_INFO,
	SV_LOG_TRACE
};

/* Room for the text of one explanation, without its subject and fix. */
#define SV_TEXT_SIZE 200

/* `verb` is under all the locks. Racing lines may lose a count of their ration, to no harm. */
struct sv_log {
	enum sv_log_level level;
	const char *file;	    /* NULL or empty for stderr. */
	int kept_file;		    /* From sv_log_keep_file(), or 0. */
	struct sv_journal *journal; /* NULL but under `softverbs test`. */
	const char *verb;	    /* The call in progress: the subject of its refusals. */
	struct sv_log_ration {
		_Atomic uint32_t period;
		_Atomic uint32_t lines;
	} rations[SV_CAUSE_LIMIT];
};

/* Opens the file for good, in case the process loses the right to. */
void sv_log_keep_file(struct sv_log *log);

static inline bool sv_log_wants(const struct sv_log *log, enum sv_log_level level)
{
	return log->level >= level;
}

/*
 * Writes "softverbs: TEXT", in a file after the time and the pid. Control characters are escaped,
 * and errno is kept.
 */
SV_PRINTF(3)
void sv_log(const struct sv_log *log, enum sv_log_level level, const char *format, ...);

/*
 * Writes "softverbs: TEXT; FIX [cause-name]" and returns the cause's errno. At the default level
 * each cause gets only a few lines in ten seconds. The journal hears of it at any level.
 */
SV_PRINTF(4)
int sv_explain(struct sv_log *log, enum sv_log_level level, enum sv_cause cause, const char *format,
	       ...);

/* Whether sv_explain() would write a line now, for a caller whose text is costly to make. */
bool sv_log_admits(const struct sv_log *log, enum sv_log_level level, enum sv_cause cause);

/* Refuses the verb in progress, at `info`: programs probe for limits and features this way. */
#define sv_refuse(log, cause, ...) sv_refusal(sv_refuse_at(log, SV_LOG_INFO, cause, __VA_ARGS__))
/* The same at `warn`, for what is a mistake in any program. */
#define sv_refuse_loudly(log, cause, ...) \
	sv_refusal(sv_refuse_at(log, SV_LOG_WARN, cause, __VA_ARGS__))
/* Refuses the verb in progress because the system did: returns `error`. */
#define sv_refuse_errno(log, error, what) sv_refusal(sv_refuse_system(log, error, what))

SV_PRINTF(4)
int sv_refuse_at(struct sv_log *log, enum sv_log_level level, enum sv_cause cause,
		 const char *format, ...);
int sv_refuse_system(struct sv_log *log, int error, const char *what);

/* Lets the compiler and the analyser know that a refusal is never success. */
static inline int sv_refusal(int error)
{
	if (error <= 0)
		__builtin_unreachable();
	return error;
}

/* Why something failed, for the one who will report it. */
struct sv_reason {
	enum sv_cause cause;
	char text[SV_TEXT_SIZE];
};

/* Fills in a reason. Returns false, so that a failing check can end with this call. */
#define sv_because(reason, cause, ...) (sv_reason_set(reason, cause, __VA_ARGS__), false)

SV_PRINTF(3)
void sv_reason_set(struct sv_reason *reason, enum sv_cause cause, const char *format, ...);

#endif
