/* Which ranges of memory can be registered, whatever their size and the kernel's age. */
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/side.h"

#define LARGE ((size_t)64 << 20)
#define FIRST_POPULATE_ADVICE 22

enum kernel {
	CURRENT,
	WITHOUT_POPULATE, /* Before Linux 5.14. */
};

#define FOR_KERNELS(function) SOLO_WITH(function, CURRENT), SOLO_WITH(function, WITHOUT_POPULATE)

/* Fails this thread's system calls of one number whose third argument is at least `least`. */
static void fail_calls(uint32_t number, uint32_t least, uint32_t error)
{
	struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, least, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		  &(struct sock_fprog){ COUNT_OF(steps), steps }))
		peer_skip("there are no seccomp filters");
}

static struct ibv_pd *open_pd(void)
{
	if (scenario_param() == WITHOUT_POPULATE)
		fail_calls(SYS_madvise, FIRST_POPULATE_ADVICE, EINVAL);
	return must(ibv_alloc_pd(open_device()));
}

static size_t page_size(void)
{
	return (size_t)sysconf(_SC_PAGESIZE);
}

static void expect_accepted(struct ibv_pd *pd, void *start, size_t length, unsigned int access)
{
	expect_ok(ibv_dereg_mr(must(ibv_reg_mr(pd, start, length, access))));
}

static void expect_flaw(struct ibv_pd *pd, void *start, size_t length, unsigned int access,
			const void *page, const char *flaw)
{
	expect_refused(ibv_reg_mr(pd, start, length, access), EFAULT);
	expect_log("the page at %p is %s", page, flaw);
}

static uint8_t *map_file(size_t file_size, size_t size, int flags)
{
	int fd = memfd_create("short", MFD_CLOEXEC);

	assert_int_equal(ftruncate(fd, (off_t)file_size), 0);

	uint8_t *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);

	assert_ptr_not_equal(pages, MAP_FAILED);
	close(fd);
	return pages;
}

static void pages_past_the_end_of_a_file_are_refused(void)
{
	static const char flaw[] = "not accessible, or past the end of its file";
	const size_t page = page_size();
	const size_t sizes[] = { 4 * page, LARGE };
	struct ibv_pd *pd = open_pd();

	for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
		size_t size = sizes[i / 2];
		size_t held = size - 2 * page;
		uint8_t *pages = map_file(held - 100, size, i % 2 ? MAP_SHARED : MAP_PRIVATE);

		expect_accepted(pd, pages, held, IBV_ACCESS_LOCAL_WRITE);
		expect_flaw(pd, pages, held + 1, IBV_ACCESS_LOCAL_WRITE, pages + held, flaw);
		expect_flaw(pd, pages, size, 0, pages + held, flaw);
		expect_accepted(pd, pages, size, IBV_ACCESS_ON_DEMAND);

		struct ibv_mr *mr = must(ibv_reg_mr(pd, pages, held, 0));

		assert_int_not_equal(
			ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, pages, size, 0), 0);
		expect_errno(errno, EFAULT);
		expect_ok(ibv_dereg_mr(mr));
		/* The same in the middle of a range. */
		must(mmap(pages + size - page, page, PROT_READ,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
		skip_log();
		expect_flaw(pd, pages, size, 0, pages + held, flaw);
		munmap(pages, size);
	}
}

static void one_bad_page_is_found_anywhere(void)
{
	const size_t page = page_size();
	const size_t offsets[] = { 0, page, 37 * page, LARGE / 2, LARGE - 2 * page, LARGE - page };
	struct ibv_pd *pd = open_pd();

	for (size_t i = 0; i < COUNT_OF(offsets); i++) {
		uint8_t *pages = map_pages(LARGE);
		uint8_t *bad = pages + offsets[i];

		mprotect(bad, page, PROT_READ);
		expect_accepted(pd, pages, LARGE, 0);
		expect_flaw(pd, pages, LARGE, IBV_ACCESS_LOCAL_WRITE, bad, "read-only");
		mprotect(bad, page, PROT_NONE);
		expect_flaw(pd, pages, LARGE, 0, bad, "not accessible");
		munmap(bad, page);
		expect_flaw(pd, pages + 1, LARGE - 2, 0, bad, "not mapped");
		munmap(pages, LARGE);
	}
	expect_refused(ibv_reg_mr(pd, NULL, LARGE, 0), EFAULT);
}

/* The list of mappings is in a file, and its length is what registration must not pay for. */
static void a_large_region_takes_neither_its_memory_nor_a_file(void)
{
	const size_t page = page_size();
	struct ibv_pd *pd = open_pd();
	uint8_t *pages = map_pages(LARGE);
	unsigned char resident;

	fill_pattern(pages + LARGE - page, page, 1);
	assert_int_equal(mprotect(pages + page, page, PROT_READ), 0);
	fail_calls(SYS_openat, O_CLOEXEC, ENOENT);

	expect_accepted(pd, pages + 2 * page, LARGE - 2 * page, IBV_ACCESS_LOCAL_WRITE);
	expect_refused(ibv_reg_mr(pd, pages, LARGE, IBV_ACCESS_LOCAL_WRITE), EFAULT);

	assert_int_equal(mincore(pages + LARGE / 2, page, &resident), 0);
	assert_false(resident & 1);
	expect_pattern(pages + LARGE - page, page, 1);
	expect_ok(ibv_dealloc_pd(pd));
}

static void a_range_is_checked_where_mappings_cannot_be_told_apart(void)
{
	const size_t size = LARGE / 2;
	struct ibv_pd *pd = open_pd();
	uint8_t *pages = map_pages(size);
	uint8_t *bad = pages + size - 3 * page_size();

	fail_calls(SYS_mremap, 0, EINVAL);
	mprotect(bad, page_size(), PROT_READ);
	expect_accepted(pd, pages, size, 0);
	expect_flaw(pd, pages, size, IBV_ACCESS_LOCAL_WRITE, bad, "read-only");
}

int main(int argc, char **argv)
{
	static const struct scenario scenarios[] = {
		FOR_KERNELS(pages_past_the_end_of_a_file_are_refused),
		FOR_KERNELS(one_bad_page_is_found_anywhere),
		FOR_KERNELS(a_large_region_takes_neither_its_memory_nor_a_file),
		FOR_KERNELS(a_range_is_checked_where_mappings_cannot_be_told_apart),
	};

	return RUN_SCENARIOS(scenarios, argc, argv);
}
