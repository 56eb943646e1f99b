/* Each hooked libc call sees the view, and is unchanged for any other path. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define DEVICE "/sys/class/infiniband/soft0"
#define FUNCTION "/sys/devices/pci7376:00/7376:00:00.0"
#define STATE DEVICE "/ports/1/state"

/* By name, so that neither the compiler nor the headers choose another entry point. */
#define CALL(type, name, ...) ((type)dlsym(RTLD_DEFAULT, name))(__VA_ARGS__)

typedef int (*open_call)(const char *, int, ...);
typedef int (*openat_call)(int, const char *, int, ...);
typedef int (*stat_call)(const char *, struct stat64 *);
typedef int (*xstat_call)(int, const char *, struct stat64 *);

static void expect_state(int fd)
{
	char text[32] = "";

	assert_true(read(fd, text, sizeof(text) - 1) > 0);
	assert_string_equal(text, "4: ACTIVE\n");
	close(fd);
}

static void expect_error(long result, int error)
{
	int actual = errno;

	assert_int_equal(result, -1);
	assert_int_equal(actual, error);
}

static void expect_real_path(const char *path, const char *expected)
{
	char *real = realpath(path, NULL);

	assert_non_null(real);
	assert_string_equal(real, expected);
	free(real);
}

static void expect_link(const char *path, const char *expected)
{
	char target[128] = "";

	assert_true(readlink(path, target, sizeof(target) - 1) > 0);
	assert_string_equal(target, expected);
}

static void every_way_to_open_reads_the_view(void **state)
{
	const char *plain[] = { "open", "open64", "__open_2", "__open64_2" };
	const char *relative[] = { "openat", "openat64", "__openat_2", "__openat64_2" };
	FILE *streams[] = { fopen(STATE, "r"), fopen64(STATE, "re") };

	(void)state;
	for (int i = 0; i < 4; i++) {
		expect_state(CALL(open_call, plain[i], STATE, O_RDONLY));
		expect_state(CALL(openat_call, relative[i], AT_FDCWD, STATE, O_RDONLY));
	}
	for (int i = 0; i < 2; i++) {
		assert_non_null(streams[i]);
		assert_int_equal(fcntl(fileno(streams[i]), F_GETFD), i ? FD_CLOEXEC : 0);
		expect_state(dup(fileno(streams[i])));
		assert_int_equal(fclose(streams[i]), 0);
	}
}

static void every_way_to_stat_sees_a_character_device(void **state)
{
	const char *path = "/dev/infiniband/uverbs0";
	struct stat64 found[5] = { 0 };
	struct statx extended;

	(void)state;
	CALL(stat_call, "stat64", path, &found[0]);
	CALL(stat_call, "lstat64", path, &found[1]);
	CALL(xstat_call, "__xstat64", 1, path, &found[2]);
	CALL(xstat_call, "__lxstat64", 1, path, &found[3]);
	fstatat64(AT_FDCWD, path, &found[4], AT_SYMLINK_NOFOLLOW);
	for (int i = 0; i < 5; i++)
		assert_true(S_ISCHR(found[i].st_mode));
	assert_int_equal(statx(AT_FDCWD, path, 0, STATX_TYPE, &extended), 0);
	assert_true(S_ISCHR(extended.stx_mode));
	assert_int_equal(eaccess(path, R_OK | W_OK), 0);
}

static void directories_can_be_listed_and_entered(void **state)
{
	struct dirent **entries;
	int count = scandir("/sys/class/infiniband", &entries, NULL, alphasort);
	DIR *directory = opendir(DEVICE "/ports/");

	(void)state;
	assert_int_equal(count, 3);
	assert_string_equal(entries[2]->d_name, "soft0");
	while (count--)
		free(entries[count]);
	free(entries);
	assert_non_null(directory);
	expect_state(openat(dirfd(directory), "1/state", O_RDONLY));
	closedir(directory);
	assert_int_equal(chdir(DEVICE "/device"), 0);
	expect_state(open("infiniband/soft0/ports/1/state", O_RDONLY));
	expect_state(open("../../../class/infiniband/soft0/ports/1/state", O_RDONLY));
	assert_int_equal(access("../../../../dev/null", F_OK), 0);
	assert_int_equal(chdir("/"), 0);
}

static void the_working_directory_is_named_as_in_the_view(void **state)
{
	char path[sizeof(FUNCTION)];

	(void)state;
	assert_int_equal(chdir(DEVICE "/device"), 0);
	assert_string_equal(getcwd(path, sizeof(path)), FUNCTION);
	assert_null(getcwd(path, sizeof(path) - 1));
	assert_int_equal(errno, ERANGE);
	expect_real_path("infiniband/..", FUNCTION);
	assert_int_equal(chdir("../../../.."), 0);
	assert_string_equal(getcwd(path, sizeof(path)), "/");
}

/* systemd and Rust's cap-std open each name from the one before. */
static void a_path_can_be_walked_one_name_at_a_time(void **state)
{
	const char *names[] = { "sys", "class", "infiniband", "soft0", "ports", "1", "state" };
	int fd = open("/", O_PATH);

	(void)state;
	for (int i = 0; i < 7; i++) {
		int next = openat(fd, names[i], i < 6 ? O_PATH | O_DIRECTORY : O_RDONLY);

		close(fd);
		fd = next;
	}
	expect_state(fd);
}

static int count_entries(DIR *directory, const char *name)
{
	int count = 0;

	for (const struct dirent *entry; (entry = readdir(directory));)
		count += strcmp(entry->d_name, name) == 0;
	return count;
}

static int is_of_rdma(const struct dirent *entry)
{
	return strncmp(entry->d_name, "infiniband", strlen("infiniband")) == 0;
}

static void a_directory_of_the_host_gains_entries(void **state)
{
	DIR *streams[] = { opendir("/sys/class"), fdopendir(open("/sys/class", O_RDONLY)) };
	struct dirent **entries;
	int count = scandir("/sys/class", &entries, is_of_rdma, alphasort);

	(void)state;
	for (int i = 0; i < 2; i++) {
		assert_int_equal(count_entries(streams[i], "infiniband"), 1);
		rewinddir(streams[i]);
		assert_int_equal(count_entries(streams[i], "infiniband_verbs"), 1);
		closedir(streams[i]);
	}
	assert_true(count >= 2);
	assert_string_equal(entries[0]->d_name, "infiniband");
	while (count--)
		free(entries[count]);
	free(entries);
}

static void glob_finds_the_view(void **state)
{
	glob_t found;

	(void)state;
	assert_int_equal(glob("/sys/bus/pci/devices/*/infiniband/soft?", 0, NULL, &found), 0);
	assert_int_equal(found.gl_pathc, 1);
	assert_string_equal(found.gl_pathv[0],
			    "/sys/bus/pci/devices/7376:00:00.0/infiniband/soft0");
	globfree(&found);
}

static void the_attributes_of_an_empty_gid_open_and_read_as_einval(void **state)
{
	const char *paths[] = { DEVICE "/ports/1/gid_attrs/types/31",
				DEVICE "/ports/1/gid_attrs/ndevs/31" };
	char text[16];

	(void)state;
	for (int i = 0; i < 2; i++) {
		int fd = open(paths[i], O_RDONLY);

		assert_true(fd >= 0);
		expect_error(read(fd, text, sizeof(text)), EINVAL);
		close(fd);
	}
	expect_error(open(DEVICE "/ports/1/gid_attrs/types/32", O_RDONLY), ENOENT);
}

/* Mooncake takes the first way to the PCI function, NCCL the second and third, UCCL the links. */
static void links_lead_to_the_pci_function(void **state)
{
	(void)state;
	expect_real_path(DEVICE "/../..", FUNCTION);
	expect_real_path(DEVICE "/device", FUNCTION);
	expect_real_path("/sys/class/pci_bus/7376:00/../../7376:00:00.0", FUNCTION);
	expect_real_path("/sys/bus/pci/devices/7376:00:00.0", FUNCTION);
	expect_real_path("/sys/class/infiniband_verbs/uverbs0/device", FUNCTION);
	expect_real_path("/sys/class/net/lo/device/infiniband/soft0/device", FUNCTION);
	expect_link(DEVICE, "../../devices/pci7376:00/7376:00:00.0/infiniband/soft0");
	expect_link(DEVICE "/device", "../../../7376:00:00.0");
	expect_link(DEVICE "/device/driver", "../../../bus/pci/drivers/softverbs");
}

static void paths_resolve_as_in_the_kernel(void **state)
{
	struct stat status;
	char link[8];

	(void)state;
	expect_real_path("//sys/./class//infiniband/soft0/ports/../device/", FUNCTION);
	expect_real_path(DEVICE "/device/subsystem/../..", "/sys");
	assert_int_equal(access("/sys/class/infiniband/../../../dev/null", F_OK), 0);
	assert_true(lstat(DEVICE, &status) == 0 && S_ISLNK(status.st_mode));
	assert_true(lstat(DEVICE "/", &status) == 0 && S_ISDIR(status.st_mode));
	assert_null(realpath(DEVICE "/absent", NULL));
	expect_error(readlink(STATE, link, sizeof(link)), EINVAL);
	expect_error(access(DEVICE "/device/../ports", F_OK), ENOENT);
	expect_error(access(DEVICE "/absent/../ports", F_OK), ENOENT);
	expect_error(access(STATE "/..", F_OK), ENOTDIR);
	expect_error(access(STATE "/", F_OK), ENOTDIR);
	expect_error(access("/sys/class/infiniband/soft1", F_OK), ENOENT);
	expect_error(open(STATE, O_RDONLY | O_DIRECTORY), ENOTDIR);
	expect_error(open(DEVICE, O_RDONLY | O_NOFOLLOW), ELOOP);
}

static void the_view_cannot_be_written(void **state)
{
	(void)state;
	expect_error(open(STATE, O_WRONLY), EACCES);
	expect_error(open(STATE, O_RDONLY | O_TRUNC), EACCES);
	expect_error(open(DEVICE "/new", O_RDONLY | O_CREAT, 0600), EACCES);
	assert_null(fopen(STATE, "r+"));
	expect_state(open(STATE, O_RDONLY));
}

static void other_paths_are_left_alone(void **state)
{
	char path[] = "/tmp/infiniband-XXXXXX";
	struct stat status;

	(void)state;
	close(mkstemp(path));
	unlink(path);
	umask(0);
	errno = EDOM;
	close(open(path, O_CREAT | O_EXCL | O_WRONLY, 0641));
	assert_int_equal(stat(path, &status), 0);
	assert_int_equal(errno, EDOM);
	assert_int_equal(status.st_mode, S_IFREG | 0641);
	unlink(path);
}

/* Rust's runtime learns in this way whether statx() exists. */
static void a_null_path_gives_efault(void **state)
{
	typedef int (*statx_call)(int, const char *, int, unsigned int, struct statx *);

	(void)state;
	expect_error(CALL(statx_call, "statx", 0, NULL, 0, STATX_ALL, NULL), EFAULT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_way_to_open_reads_the_view),
		cmocka_unit_test(every_way_to_stat_sees_a_character_device),
		cmocka_unit_test(directories_can_be_listed_and_entered),
		cmocka_unit_test(the_working_directory_is_named_as_in_the_view),
		cmocka_unit_test(a_path_can_be_walked_one_name_at_a_time),
		cmocka_unit_test(a_directory_of_the_host_gains_entries),
		cmocka_unit_test(glob_finds_the_view),
		cmocka_unit_test(the_attributes_of_an_empty_gid_open_and_read_as_einval),
		cmocka_unit_test(links_lead_to_the_pci_function),
		cmocka_unit_test(paths_resolve_as_in_the_kernel),
		cmocka_unit_test(the_view_cannot_be_written),
		cmocka_unit_test(other_paths_are_left_alone),
		cmocka_unit_test(a_null_path_gives_efault),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
