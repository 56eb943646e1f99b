#include "base/guard.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#include "base/compiler.h"
#include "base/copy.h"
#include "base/fault_signals.h"

/* Signal dispositions belong to the process, so this state cannot live in a device. */
static _Thread_local sigjmp_buf *volatile landing __attribute__((tls_model("initial-exec")));
static _Thread_local unsigned int hidden __attribute__((tls_model("initial-exec")));
static pthread_once_t installed = PTHREAD_ONCE_INIT;

/* Opens a guarded stretch of the calling function, which returns false from here on a fault. */
#define GUARD_BEGIN()           \
	sigjmp_buf here;        \
	if (sigsetjmp(here, 0)) \
		return false;   \
	landing = &here;        \
	atomic_signal_fence(memory_order_seq_cst)

static SV_INLINE bool guard_end(void)
{
	atomic_signal_fence(memory_order_seq_cst);
	landing = NULL;
	return true;
}

/* ThreadSanitizer defines these. Despite their names, they cover reads too. */
void AnnotateIgnoreWritesBegin(const char *file, int line)
	__attribute__((weak, visibility("default")));
void AnnotateIgnoreWritesEnd(const char *file, int line)
	__attribute__((weak, visibility("default")));

/* When this library itself is built with the sanitizer, its accesses are what is being checked. */
#ifdef __SANITIZE_THREAD__
#define MAY_HIDE false
#else
#define MAY_HIDE true
#endif

void sv_guard_hide_accesses(bool hide)
{
	if (!MAY_HIDE || !AnnotateIgnoreWritesBegin)
		return;
	/* A verb holds several locks. */
	hidden = hide ? hidden + 1 : hidden - 1;
	if (hidden == hide)
		(hide ? AnnotateIgnoreWritesBegin : AnnotateIgnoreWritesEnd)(__FILE__, __LINE__);
}

/*
 * sigsetjmp() costs five times as much as copying a few words. So this copy, which has no frame, is
 * recognised by its address instead: after a fault the handler resumes in give_up(), which returns
 * to the copy's caller. Sanitizers would not see into it.
 */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) && \
	!defined(__SANITIZE_THREAD__)
enum {
	MOST_IN_WORDS = 32,
	CODE_SIZE = 64
};

/* Ascending, from 8 bytes on. Only a last word that is not whole overlaps the one before it. */
static __attribute__((naked, noipa, aligned(CODE_SIZE))) bool
copy_words(__attribute__((unused)) void *to, __attribute__((unused)) const void *from,
	   __attribute__((unused)) size_t size)
{
	__asm__("1:	mov (%rsi), %rax\n"
		"	mov %rax, (%rdi)\n"
		"	sub $8, %rdx\n"
		"	jnz 3f\n"
		"2:	mov $1, %eax\n"
		"	ret\n"
		"3:	add $8, %rsi\n"
		"	add $8, %rdi\n"
		"	cmp $8, %rdx\n"
		"	jae 1b\n"
		"	mov -8(%rsi, %rdx), %rax\n"
		"	mov %rax, -8(%rdi, %rdx)\n"
		"	jmp 2b\n"
		"	.balign 64");
}

static bool give_up(void)
{
	return false;
}

static bool abandon_words(ucontext_t *context)
{
	greg_t *next = &context->uc_mcontext.gregs[REG_RIP];

	if ((uintptr_t)*next - (uintptr_t)copy_words >= CODE_SIZE)
		return false;
	*next = (greg_t)give_up;
	return true;
}
#else
enum {
	MOST_IN_WORDS = 0
};

#define copy_words(to, from, size) false
#define abandon_words(context) false
#endif

static bool is_few_words(size_t size)
{
	return MOST_IN_WORDS > 0 && size - sizeof(uint64_t) <= MOST_IN_WORDS - sizeof(uint64_t);
}

static void on_fault(int number, siginfo_t *info, void *context)
{
	sigjmp_buf *target = landing;

	if (!sv_signal_was_sent(info) && abandon_words(context))
		return;
	if (!target || sv_signal_was_sent(info)) {
		sv_fault_signals_pass_on(number, info, context);
		return;
	}
	landing = NULL;
	/* SA_NODEFER left the mask alone, unless a sanitizer's wrapper changed it. */
	pthread_sigmask(SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL);
	/* That wrapper also suspends the hiding until the handler returns, which it never does. */
	if (hidden && sv_fault_signals_are_wrapped(number))
		AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
	siglongjmp(*target, 1);
}

static void install(void)
{
	sv_fault_signals_take(on_fault);
}

void sv_guard_install(void)
{
	pthread_once(&installed, install);
}

bool sv_guard_run(void (*body)(void *argument), void *argument)
{
	GUARD_BEGIN();
	body(argument);
	return guard_end();
}

static SV_NOINLINE void gather(uint8_t *to, const struct iovec *from, unsigned int count)
{
	for (unsigned int i = 0; i < count; to += from[i++].iov_len) {
		if (sv_unlikely(from[i].iov_base == SV_IOV_VOID))
			memset(to, 0, from[i].iov_len);
		else
			sv_copy(to, from[i].iov_base, from[i].iov_len);
	}
}

static bool copy_guarded(void *to, const void *from, size_t size)
{
	GUARD_BEGIN();
	sv_copy(to, from, size);
	return guard_end();
}

bool sv_guard_copy(void *to, const void *from, size_t size)
{
	return sv_likely(is_few_words(size)) ? copy_words(to, from, size)
					     : copy_guarded(to, from, size);
}

static bool gather_guarded(void *to, const struct iovec *from, unsigned int count)
{
	GUARD_BEGIN();
	gather(to, from, count);
	return guard_end();
}

bool sv_guard_gather_one(void *to, struct iovec from)
{
	if (sv_likely(from.iov_base != SV_IOV_VOID))
		return sv_guard_copy(to, from.iov_base, from.iov_len);
	memset(to, 0, from.iov_len);
	return true;
}

bool sv_guard_gather(void *to, const struct iovec *from, unsigned int count)
{
	return sv_likely(count == 1) ? sv_guard_gather_one(to, *from)
				     : gather_guarded(to, from, count);
}

static SV_NOINLINE void scatter(const struct iovec *to, unsigned int count, const uint8_t *from)
{
	for (unsigned int i = 0; i < count; from += to[i++].iov_len)
		if (sv_likely(to[i].iov_base != SV_IOV_VOID))
			sv_copy(to[i].iov_base, from, to[i].iov_len);
}

static bool scatter_guarded(const struct iovec *to, unsigned int count, const void *from)
{
	GUARD_BEGIN();
	scatter(to, count, from);
	return guard_end();
}

bool sv_guard_scatter(const struct iovec *to, unsigned int count, const void *from)
{
	if (sv_unlikely(count != 1))
		return scatter_guarded(to, count, from);
	return sv_unlikely(to->iov_base == SV_IOV_VOID) ||
	       sv_guard_copy(to->iov_base, from, to->iov_len);
}

#define STORE_RELEASE(type, to, from)                                                              \
	do {                                                                                       \
		type value;                                                                        \
		memcpy(&value, from, sizeof(value));                                               \
		atomic_store_explicit((_Atomic(type) *)(void *)(to), value, memory_order_release); \
	} while (0)

/* Stores the widest aligned unit that fits, and returns its size. */
static size_t store_unit(uint8_t *to, const uint8_t *from, size_t size)
{
	if (size >= 8 && (uintptr_t)to % 8 == 0) {
		STORE_RELEASE(uint64_t, to, from);
		return 8;
	}
	if (size >= 4 && (uintptr_t)to % 4 == 0) {
		STORE_RELEASE(uint32_t, to, from);
		return 4;
	}
	if (size >= 2 && (uintptr_t)to % 2 == 0) {
		STORE_RELEASE(uint16_t, to, from);
		return 2;
	}
	STORE_RELEASE(uint8_t, to, from);
	return 1;
}

static SV_NOINLINE void write_in_order(uint8_t *to, const uint8_t *from, size_t size,
				       size_t ordered)
{
	size_t done = size - SV_MIN(size, ordered);

	/* The plain copy must not end inside a word, which a poller would then see torn. */
	done -= SV_MIN(done, (uintptr_t)(to + done) % 8);
	if (done)
		sv_copy_long(to, from, done);
	while (done < size)
		done += store_unit(to + done, from + done, size - done);
}

static bool write_guarded(void *to, const void *from, size_t size, size_t ordered)
{
	GUARD_BEGIN();
	write_in_order(to, from, size, ordered);
	return guard_end();
}

bool sv_guard_write(void *to, const void *from, size_t size, size_t ordered)
{
	/* On x86 every store is a release. */
	if (is_few_words(size) && ((uintptr_t)to | size) % sizeof(uint64_t) == 0)
		return copy_words(to, from, size);
	return write_guarded(to, from, size, ordered);
}

bool sv_guard_fetch_add(void *word, uint64_t add, uint64_t *original)
{
	GUARD_BEGIN();
	*original = atomic_fetch_add((_Atomic uint64_t *)word, add);
	return guard_end();
}

bool sv_guard_compare_swap(void *word, uint64_t compare, uint64_t swap, uint64_t *original)
{
	GUARD_BEGIN();
	*original = compare;
	atomic_compare_exchange_strong((_Atomic uint64_t *)word, original, swap);
	return guard_end();
}
