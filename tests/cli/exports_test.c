/* The symbols that need no device, against the system's libibverbs, which a full path still loads.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dlfcn.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

static void *ours;
static void *theirs;

static int load_both(void **state)
{
	(void)state;
	ours = dlopen("libibverbs.so", RTLD_NOW);
	theirs = dlopen(SYSTEM_LIBRARY, RTLD_NOW);
	return !ours || !theirs || dlsym(ours, "ibv_fork_init") == dlsym(theirs, "ibv_fork_init");
}

static void names_match(void **state)
{
	const char *calls[] = { "ibv_node_type_str", "ibv_port_state_str", "ibv_event_type_str",
				"ibv_wc_status_str" };

	(void)state;
	for (int i = 0; i < 4; i++) {
		const char *(*our)(int) = dlsym(ours, calls[i]);
		const char *(*their)(int) = dlsym(theirs, calls[i]);

		for (int value = -1; value < 32; value++)
			if (strcmp(their(value), "unknown") != 0)
				assert_string_equal(our(value), their(value));
		assert_string_equal(our(-1), "unknown");
		assert_string_equal(our(1000), "unknown");
	}
}

static void rates_match(void **state)
{
	const char *calls[][2] = { { "ibv_rate_to_mult", "mult_to_ibv_rate" },
				   { "ibv_rate_to_mbps", "mbps_to_ibv_rate" } };

	(void)state;
	for (int i = 0; i < 2; i++) {
		int (*ours_to)(int) = dlsym(ours, calls[i][0]);
		int (*ours_from)(int) = dlsym(ours, calls[i][1]);
		int (*theirs_to)(int) = dlsym(theirs, calls[i][0]);

		for (int rate = -1; rate <= IBV_RATE_1200_GBPS; rate++) {
			int number = ours_to(rate);

			assert_int_equal(number, theirs_to(rate));
			assert_int_equal(ours_from(number), number < 0 ? IBV_RATE_MAX : rate);
		}
	}
}

static void kernel_structures_convert_alike(void **state)
{
	const char *calls[] = { "ibv_copy_ah_attr_from_kern", "ibv_copy_qp_attr_from_kern",
				"ibv_copy_path_rec_from_kern", "ibv_copy_path_rec_to_kern" };
	uint64_t from[32];

	(void)state;
	for (size_t i = 0; i < sizeof(from); i++)
		((uint8_t *)from)[i] = (uint8_t)(i + 1);
	for (int i = 0; i < 4; i++) {
		uint64_t to[2][32] = { 0 };

		((void (*)(void *, void *))dlsym(ours, calls[i]))(to[0], from);
		((void (*)(void *, void *))dlsym(theirs, calls[i]))(to[1], from);
		assert_memory_equal(to[0], to[1], sizeof(to[0]));
	}
}

static void a_sysfs_file_is_read_whole_or_not_at_all(void **state)
{
	int (*read_file)(const char *, const char *, char *, size_t) =
		dlsym(ours, "ibv_read_sysfs_file");
	const char *(*sysfs_path)(void) = dlsym(ours, "ibv_get_sysfs_path");
	const char *name = "class/infiniband/soft0/board_id";
	char text[sizeof("softverbs")];

	(void)state;
	assert_int_equal(read_file(sysfs_path(), name, text, sizeof(text)), sizeof(text) - 1);
	assert_string_equal(text, "softverbs");
	assert_int_equal(read_file(sysfs_path(), name, text, sizeof(text) - 1), -1);
	assert_int_equal(read_file(sysfs_path(), "class/infiniband/none", text, sizeof(text)), -1);
}

static void symbols_have_their_versions(void **state)
{
	(void)state;
	assert_non_null(dlvsym(ours, "ibv_rate_to_mult", "IBVERBS_1.0"));
	assert_non_null(dlvsym(ours, "ibv_fork_init", "IBVERBS_1.1"));
	assert_non_null(dlvsym(ours, "ibv_is_fork_initialized", "IBVERBS_1.13"));
	assert_null(dlvsym(ours, "ibv_fork_init", "IBVERBS_1.13"));
}

static void vendor_libraries_load(void **state)
{
	(void)state;
	if (!dlopen("libmlx5.so.1", RTLD_NOW) || !dlopen("libefa.so.1", RTLD_NOW))
		fail_msg("%s", dlerror());
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_match),
		cmocka_unit_test(rates_match),
		cmocka_unit_test(kernel_structures_convert_alike),
		cmocka_unit_test(a_sysfs_file_is_read_whole_or_not_at_all),
		cmocka_unit_test(symbols_have_their_versions),
		cmocka_unit_test(vendor_libraries_load),
	};

	return cmocka_run_group_tests(tests, load_both, NULL);
}
