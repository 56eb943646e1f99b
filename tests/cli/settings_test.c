/* The SOFTVERBS_* variables and the attributes of --set, as the library reads them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/attribute.h"
#include "config/option.h"

static struct sv_config config;
static struct sv_reason reason;

static int clear_variables(void **state)
{
	(void)state;
	for (int id = 0; id < SV_OPTION_COUNT; id++)
		unsetenv(sv_options[id].variable);
	return unsetenv(SV_LIKE_VALUES_VARIABLE);
}

static bool load(const char *variable, const char *value)
{
	setenv(variable, value, 1);
	return sv_config_from_environment(&config, &reason);
}

static void expect_refusal(const char *variable, const char *value, const char *words)
{
	assert_false(load(variable, value));
	if (!strstr(reason.text, variable) || !strstr(reason.text, words))
		fail_msg("%s=%s gave: %s", variable, value, reason.text);
	unsetenv(variable);
}

static void each_variable_is_named_after_its_flag(void **state)
{
	(void)state;
	for (int id = 0; id < SV_OPTION_COUNT; id++) {
		char name[64] = "SOFTVERBS_";
		char *end = name + strlen(name);

		for (const char *flag = sv_options[id].flag; *flag; flag++)
			*end++ = (char)(*flag == '-' ? '_' : toupper(*flag));
		assert_string_equal(sv_options[id].variable, name);
	}
}

static void an_empty_variable_means_the_default(void **state)
{
	(void)state;
	for (int id = 0; id < SV_OPTION_COUNT; id++)
		assert_true(load(sv_options[id].variable, ""));
	assert_string_equal(config.name, "soft0");
	assert_int_equal(config.log_level, SV_LOG_WARN);
	assert_false(config.network || config.check || config.has_seed);
}

static void each_network_option_turns_the_network_on(void **state)
{
	assert_true(load("SOFTVERBS_NO_SHM", "0"));
	assert_false(config.network);
	assert_true(load("SOFTVERBS_NO_SHM", "yes"));
	assert_true(config.network && config.no_shm);

	clear_variables(state);
	assert_true(load("SOFTVERBS_NETDEV", "eth7"));
	assert_true(config.network);
	assert_string_equal(config.netdev, "eth7");

	clear_variables(state);
	assert_true(load("SOFTVERBS_ADDR", "127.0.0.9"));
	assert_true(config.network && config.has_addr);
	assert_memory_equal(config.addr.raw, "\0\0\0\0\0\0\0\0\0\0\xff\xff\x7f\0\0\x09", 16);
}

static void paths_become_absolute(void **state)
{
	(void)state;
	assert_int_equal(chdir("/usr"), 0);
	assert_true(load("SOFTVERBS_LOG_FILE", "a log"));
	assert_string_equal(config.log_file, "/usr/a log");
	assert_int_equal(chdir("/"), 0);
	assert_true(load("SOFTVERBS_PCAP", "capture"));
	assert_string_equal(config.pcap, "/capture");
}

static void a_wrong_value_names_its_variable(void **state)
{
	static char endless[2 * PATH_MAX];

	(void)state;
	memset(endless, 'x', sizeof(endless) - 1);
	expect_refusal("SOFTVERBS_LOG", "loud", "quiet, warn, info and trace");
	expect_refusal("SOFTVERBS_CHECK", "2", "neither 0 nor 1");
	expect_refusal("SOFTVERBS_NAME", "../up", "not a device name");
	expect_refusal("SOFTVERBS_ADDR", "localhost", "not an IPv4 or IPv6 address");
	expect_refusal("SOFTVERBS_ADDR", "0.0.0.0", "not the address of one host");
	expect_refusal("SOFTVERBS_ADDR", "ff02::1", "not the address of one host");
	expect_refusal("SOFTVERBS_SEED", "-1", "not a number");
	expect_refusal("SOFTVERBS_SEED", "18446744073709551616", "not a number");
	expect_refusal("SOFTVERBS_SET", "max_qp", "not KEY=VALUE");
	expect_refusal("SOFTVERBS_SET", "max_qps=1", "'max_qps' is not a key");
	expect_refusal("SOFTVERBS_SET", "max_qp=1k", "whole number");
	expect_refusal("SOFTVERBS_SET", "max_qp=", "whole number");
	expect_refusal("SOFTVERBS_SET", "gid_tbl_len=0", "at least 1");
	expect_refusal("SOFTVERBS_SET", "vendor_id=0x100000000", "at most");
	expect_refusal("SOFTVERBS_SET", "max_mtu=1500", "256, 512, 1024, 2048, 4096");
	expect_refusal("SOFTVERBS_SET", "max_mtu=4096 (3)", "one of");
	expect_refusal("SOFTVERBS_SET", "node_guid=1:2:3:4", "GUID");
	for (int id = 0; id < SV_OPTION_COUNT; id++)
		expect_refusal(sv_options[id].variable, endless, "");
}

static void the_last_setting_of_a_key_wins(void **state)
{
	(void)state;
	setenv(SV_LIKE_VALUES_VARIABLE, "max_qp=5;max_cq=6;", 1);
	assert_true(load("SOFTVERBS_SET", "max_qp=7; max_qp = 0x10"));
	assert_int_equal(config.device.orig_attr.max_qp, 16);
	assert_int_equal(config.device.orig_attr.max_cq, 6);
}

static void no_setting_raises_a_limit_or_adds_a_capability(void **state)
{
	struct sv_shortfall shortfall = { 0 };

	(void)state;
	sv_config_defaults(&config);
	assert_true(sv_attributes_apply(&config,
					"max_sge=0x100000001;device_cap_flags=0x100010;max_tso=1",
					&shortfall, &reason));
	assert_int_equal(config.device.orig_attr.max_sge, SV_MAX_SGE);
	assert_int_equal(config.device.orig_attr.device_cap_flags, IBV_DEVICE_XRC);
	assert_int_equal(config.device.tso_caps.max_tso, 0);
	assert_string_equal(shortfall.changed.text, "max_sge 30 (not 4294967297)");
	assert_string_equal(shortfall.off.text, "AUTO_PATH_MIG, max_tso");
}

static void turning_a_feature_off_takes_its_dependents_along(void **state)
{
	(void)state;
	assert_true(
		load("SOFTVERBS_SET", "max_mw=0;general_odp_caps=0;max_num_tags=0;max_mtu=512"));
	assert_false(config.device.device_cap_flags_ex &
		     (IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B));
	assert_int_equal(config.device.odp_caps.per_transport_caps.rc_odp_caps, 0);
	assert_int_equal(config.device.tm_caps.flags, 0);
	assert_int_equal(config.port.active_mtu, IBV_MTU_512);
}

static void infiniband_has_a_lid_and_no_network(void **state)
{
	(void)state;
	assert_true(load("SOFTVERBS_SET", "link_layer=InfiniBand"));
	assert_int_equal(config.port.lid, 1);
	assert_false(config.port.flags & IBV_QPF_GRH_REQUIRED);
	assert_false(load("SOFTVERBS_NETDEV", "lo"));
	assert_non_null(strstr(reason.text, "shared memory only"));
}

static void every_default_reads_back_as_it_is_printed(void **state)
{
	struct sv_shortfall shortfall = { 0 };
	struct sv_attribute_text text;
	struct sv_config defaults;

	(void)state;
	sv_config_defaults(&defaults);
	sv_config_defaults(&config);
	for (const struct sv_attribute *attribute = sv_attributes; attribute->key; attribute++)
		assert_true(sv_attribute_set(&config, attribute,
					     sv_attribute_format(&defaults, attribute, &text),
					     &shortfall, &reason));
	assert_memory_equal(&config, &defaults, sizeof(config));
	assert_string_equal(shortfall.changed.text, "");
}

#define TEST(name) cmocka_unit_test_setup(name, clear_variables)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_variable_is_named_after_its_flag),
		TEST(an_empty_variable_means_the_default),
		TEST(each_network_option_turns_the_network_on),
		TEST(paths_become_absolute),
		TEST(a_wrong_value_names_its_variable),
		TEST(the_last_setting_of_a_key_wins),
		TEST(no_setting_raises_a_limit_or_adds_a_capability),
		TEST(turning_a_feature_off_takes_its_dependents_along),
		TEST(infiniband_has_a_lid_and_no_network),
		TEST(every_default_reads_back_as_it_is_printed),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
