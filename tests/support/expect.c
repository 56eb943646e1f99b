#include "support/expect.h"

#include <dirent.h>
#include <inttypes.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define LOG_PREFIX "softverbs: "
/* A wait this long is not about to end, so it stops competing for the CPU. */
#define EAGER_ROUNDS 200

static size_t log_cursor;

uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void sleep_ms(unsigned int milliseconds)
{
	struct timespec rest = { milliseconds / 1000, (long)(milliseconds % 1000) * 1000000 };

	while (nanosleep(&rest, &rest) && errno == EINTR)
		;
}

bool keep_waiting(struct patience *patience)
{
	const struct timespec nap = { .tv_nsec = 100000 };

	if (patience->rounds++ == 0)
		patience->deadline_ms = now_ms() + PATIENCE_MS;
	if (patience->rounds > EAGER_ROUNDS)
		nanosleep(&nap, NULL);
	return now_ms() < patience->deadline_ms;
}

void must_failed(const char *call, const char *file, int line)
{
	peer_fail_at(file, line, "%s: %s", call, strerror(errno));
}

void expect_refused_at(const void *result, int error, const char *call, const char *file, int line)
{
	if (result)
		peer_fail_at(file, line, "%s succeeded; expected \"%s\"", call, strerror(error));
	expect_errno_at(errno, error, call, file, line);
}

void expect_errno_at(int result, int error, const char *call, const char *file, int line)
{
	if (result != error)
		peer_fail_at(file, line, "%s gave %d (%s); expected %d (%s)", call, result,
			     strerror(result), error, strerror(error));
}

static bool poll_one(struct ibv_cq *cq, struct ibv_wc *wc, const char *file, int line)
{
	int polled = ibv_poll_cq(cq, 1, wc);

	if (polled < 0)
		peer_fail_at(file, line, "ibv_poll_cq gave %d", polled);
	return polled > 0;
}

struct ibv_wc next_wc_at(struct ibv_cq *cq, const char *file, int line)
{
	struct patience patience = { 0 };
	struct ibv_wc wc;

	while (!poll_one(cq, &wc, file, line))
		if (!keep_waiting(&patience))
			peer_fail_at(file, line, "timed out waiting for a completion");
	return wc;
}

struct ibv_wc expect_wc_at(struct ibv_cq *cq, uint64_t wr_id, enum ibv_wc_status status,
			   const char *file, int line)
{
	struct ibv_wc wc = next_wc_at(cq, file, line);

	if (wc.wr_id != wr_id || wc.status != status)
		peer_fail_at(
			file, line, "got wr %" PRIu64 ", \"%s\"; expected wr %" PRIu64 ", \"%s\"",
			wc.wr_id, ibv_wc_status_str(wc.status), wr_id, ibv_wc_status_str(status));
	if (status != IBV_WC_SUCCESS && status != IBV_WC_WR_FLUSH_ERR && !wc.vendor_err)
		peer_fail_at(file, line, "\"%s\" has no cause in vendor_err",
			     ibv_wc_status_str(status));
	return wc;
}

void expect_no_wc_at(struct ibv_cq *cq, const char *file, int line)
{
	struct ibv_wc wc;

	if (!poll_one(cq, &wc, file, line)) {
		sleep_ms(QUIET_MS);
		if (!poll_one(cq, &wc, file, line))
			return;
	}
	peer_fail_at(file, line, "unexpected completion: wr %" PRIu64 ", \"%s\"", wc.wr_id,
		     ibv_wc_status_str(wc.status));
}

unsigned int count_descriptors(void)
{
	DIR *directory = must(opendir("/proc/self/fd"));
	unsigned int count = 0;

	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

bool becomes_readable(int fd, int timeout_ms)
{
	struct pollfd watched = { .fd = fd, .events = POLLIN };
	int ready;

	do
		ready = poll(&watched, 1, timeout_ms);
	while (ready < 0 && errno == EINTR);
	return ready == 1 && (watched.revents & POLLIN);
}

void expect_event_at(struct ibv_context *context, enum ibv_event_type type, const void *object,
		     const char *file, int line)
{
	struct ibv_async_event event;

	if (!becomes_readable(context->async_fd, PATIENCE_MS))
		peer_fail_at(file, line, "timed out waiting for \"%s\"", ibv_event_type_str(type));
	expect_errno_at(ibv_get_async_event(context, &event), 0, "ibv_get_async_event", file, line);
	if (event.event_type != type)
		peer_fail_at(file, line, "got \"%s\"; expected \"%s\"",
			     ibv_event_type_str(event.event_type), ibv_event_type_str(type));
	if (object && object != event.element.qp)
		peer_fail_at(file, line, "\"%s\" names another object", ibv_event_type_str(type));
	ibv_ack_async_event(&event);
}

void expect_no_event_at(struct ibv_context *context, const char *file, int line)
{
	struct ibv_async_event event;

	if (!becomes_readable(context->async_fd, QUIET_MS))
		return;
	expect_errno_at(ibv_get_async_event(context, &event), 0, "ibv_get_async_event", file, line);
	peer_fail_at(file, line, "unexpected event \"%s\"", ibv_event_type_str(event.event_type));
}

void expect_state_at(struct ibv_qp *qp, enum ibv_qp_state state, const char *file, int line)
{
	struct patience patience = { 0 };
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	do {
		expect_errno_at(ibv_query_qp(qp, &attr, IBV_QP_STATE, &init), 0, "ibv_query_qp",
				file, line);
		if (attr.qp_state == state)
			return;
	} while (keep_waiting(&patience));
	peer_fail_at(file, line, "the QP is in state %d; expected %d", attr.qp_state, state);
}

/* Returns the offset just past the first whole log line from `start` that has the text, or 0. */
static size_t find_log_line(char *log, size_t start, const char *text)
{
	char *end;

	for (char *line = log + start; (end = strchr(line, '\n')); line = end + 1) {
		*end = '\0';
		if (!strncmp(line, LOG_PREFIX, strlen(LOG_PREFIX)) && strstr(line, text))
			return (size_t)(end + 1 - log);
	}
	return 0;
}

void expect_log_at(const char *file, int line, const char *format, ...)
{
	struct patience patience = { 0 };
	va_list arguments;
	char text[256];

	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	do {
		char *log = peer_stderr(peer_rank());
		size_t end = find_log_line(log, log_cursor, text);

		free(log);
		if (end) {
			log_cursor = end;
			return;
		}
	} while (keep_waiting(&patience));
	peer_fail_at(file, line, "no new log line contains \"%s\"", text);
}

void skip_log(void)
{
	char *log = peer_stderr(peer_rank());

	log_cursor = strlen(log);
	free(log);
}

unsigned int count_log_lines(const char *text)
{
	char *log = peer_stderr(peer_rank());
	unsigned int count = 0;

	for (size_t at = find_log_line(log, 0, text); at; at = find_log_line(log, at, text))
		count++;
	free(log);
	return count;
}

static uint64_t pattern_word(uint64_t seed, size_t offset)
{
	uint64_t word = (offset + 1 + (seed << 36) + seed) * UINT64_C(0x9e3779b97f4a7c15);

	return word ^ (word >> 29);
}

/*
 * The device reads and writes buffers from its own thread, ordered with the test by completions
 * and barriers in another process. TSan cannot see that order, so these accesses are hidden from
 * it.
 */
#define DMA_ACCESS __attribute__((no_sanitize("thread")))

DMA_ACCESS void fill_pattern(void *data, size_t size, uint64_t seed)
{
	volatile uint8_t *bytes = data;
	uint64_t word = 0;

	for (size_t at = 0; at < size; at++, word >>= 8) {
		if (at % 8 == 0)
			word = pattern_word(seed, at);
		bytes[at] = (uint8_t)word;
	}
}

DMA_ACCESS void expect_pattern_at(const void *data, size_t size, uint64_t seed, const char *file,
				  int line)
{
	const uint8_t *bytes = data;
	uint64_t word = 0;

	for (size_t at = 0; at < size; at++, word >>= 8) {
		if (at % 8 == 0)
			word = pattern_word(seed, at);
		if (bytes[at] != (uint8_t)word)
			peer_fail_at(file, line, "byte %zu of %zu is %#x; expected %#x", at, size,
				     bytes[at], (uint8_t)word);
	}
}

DMA_ACCESS void expect_filled_at(const void *data, size_t size, uint8_t byte, const char *file,
				 int line)
{
	const uint8_t *bytes = data;

	for (size_t at = 0; at < size; at++)
		if (bytes[at] != byte)
			peer_fail_at(file, line, "byte %zu of %zu is %#x; expected %#x", at, size,
				     bytes[at], byte);
}

DMA_ACCESS void fill_bytes(void *data, size_t size, uint8_t byte)
{
	volatile uint8_t *bytes = data;

	for (size_t at = 0; at < size; at++)
		bytes[at] = byte;
}

DMA_ACCESS uint64_t load_word(const void *word)
{
	uint64_t value = *(const volatile uint64_t *)word;

	atomic_thread_fence(memory_order_acquire);
	return value;
}

DMA_ACCESS void store_word(void *word, uint64_t value)
{
	atomic_thread_fence(memory_order_release);
	*(volatile uint64_t *)word = value;
}
