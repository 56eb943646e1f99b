/* Assertions that wait: for a condition, a completion, an event or a line of the log. */
#ifndef TESTS_SUPPORT_EXPECT_H
#define TESTS_SUPPORT_EXPECT_H

#include <errno.h>
#include <infiniband/verbs.h>

#include "support/peers.h"

/* How long anything that must happen may take. Only a failing test waits this long. */
#define PATIENCE_MS 4000

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif
/* How long to watch for something that must not happen. Load can only hide a fault here. */
#define QUIET_MS 20

uint64_t now_ms(void);
void sleep_ms(unsigned int milliseconds);

struct patience {
	uint64_t deadline_ms;
	unsigned int rounds;
};

/* Gives way to other processes. Returns false once PATIENCE_MS have passed since the first call. */
bool keep_waiting(struct patience *patience);

#define eventually(condition)                                  \
	for (struct patience patience_ = { 0 }; !(condition);) \
		if (!keep_waiting(&patience_))                 \
	peer_fail("timed out waiting for %s", #condition)

/* The value of a call that returns a pointer; fails with errno's text if it is NULL. */
#define must(call) ((__typeof__(call))must_at(call, #call, __FILE__, __LINE__))
/* A call that returns a pointer must give NULL and this errno. */
#define expect_refused(call, error) \
	(errno = 0, expect_refused_at(call, error, #call, __FILE__, __LINE__))
/* A call that returns an errno value must return this one. */
#define expect_errno(call, error) expect_errno_at(call, error, #call, __FILE__, __LINE__)
#define expect_ok(call) expect_errno(call, 0)

/* The next completion, whatever it is. */
#define next_wc(cq) next_wc_at(cq, __FILE__, __LINE__)
/* The next completion, which must have this id and status. Errors but flushes need a vendor_err. */
#define expect_wc(cq, wr_id, status) expect_wc_at(cq, wr_id, status, __FILE__, __LINE__)
#define expect_success(cq, wr_id) expect_wc(cq, wr_id, IBV_WC_SUCCESS)
#define expect_no_wc(cq) expect_no_wc_at(cq, __FILE__, __LINE__)

/* The next asynchronous event must be this one, for this QP, CQ or SRQ (or NULL). Acknowledged. */
#define expect_event(context, type, object) \
	expect_event_at(context, type, object, __FILE__, __LINE__)
#define expect_no_event(context) expect_no_event_at(context, __FILE__, __LINE__)

/* Waits for the QP to be in this state. */
#define expect_state(qp, state) expect_state_at(qp, state, __FILE__, __LINE__)

/*
 * Waits for a line "softverbs: ..." on this peer's stderr that contains the formatted text and
 * comes after the line last expected. Scenarios run with `--log info`.
 */
#define expect_log(...) expect_log_at(__FILE__, __LINE__, __VA_ARGS__)
/* Makes expect_log() overlook everything written so far. */
void skip_log(void);
/* How many of this peer's log lines contain the text. */
unsigned int count_log_lines(const char *text);

bool becomes_readable(int fd, int timeout_ms);
/* Exceeds the number that are open by a constant, so it serves for comparisons. */
unsigned int count_descriptors(void);

/* Bytes that depend on the seed and on their position, so that a shifted copy does not pass. */
void fill_pattern(void *data, size_t size, uint64_t seed);
#define expect_pattern(data, size, seed) expect_pattern_at(data, size, seed, __FILE__, __LINE__)
#define expect_filled(data, size, byte) expect_filled_at(data, size, byte, __FILE__, __LINE__)
void fill_bytes(void *data, size_t size, uint8_t byte);
/* One aligned word of a buffer that the device also uses. */
uint64_t load_word(const void *word);
void store_word(void *word, uint64_t value);

_Noreturn void must_failed(const char *call, const char *file, int line);

static inline void *must_at(const void *result, const char *call, const char *file, int line)
{
	if (!result)
		must_failed(call, file, line);
	return (void *)result;
}

void expect_refused_at(const void *result, int error, const char *call, const char *file, int line);
void expect_errno_at(int result, int error, const char *call, const char *file, int line);
struct ibv_wc next_wc_at(struct ibv_cq *cq, const char *file, int line);
struct ibv_wc expect_wc_at(struct ibv_cq *cq, uint64_t wr_id, enum ibv_wc_status status,
			   const char *file, int line);
void expect_no_wc_at(struct ibv_cq *cq, const char *file, int line);
void expect_event_at(struct ibv_context *context, enum ibv_event_type type, const void *object,
		     const char *file, int line);
void expect_no_event_at(struct ibv_context *context, const char *file, int line);
void expect_state_at(struct ibv_qp *qp, enum ibv_qp_state state, const char *file, int line);
void expect_log_at(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
void expect_pattern_at(const void *data, size_t size, uint64_t seed, const char *file, int line);
void expect_filled_at(const void *data, size_t size, uint8_t byte, const char *file, int line);

#endif
