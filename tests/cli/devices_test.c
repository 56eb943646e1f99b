/* What --devices, --device and gid_layout make of each device's settings and port. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "config/option.h"
#include "host/port.h"
#include "packet/route.h"

static struct sv_config config;
static struct sv_port port;
static struct sv_reason reason;

static int clear_variables(void **state)
{
	(void)state;
	for (int id = 0; id < SV_OPTION_COUNT; id++)
		unsetenv(sv_options[id].variable);
	return 0;
}

static void load(unsigned int index)
{
	port = (struct sv_port){ 0 };
	if (!sv_config_from_environment(&config, &reason))
		fail_msg("%s", reason.text);
	assert_in_range(index, 0, config.device_count - 1);
	sv_config_for_device(&config, &config, index);
	if (!sv_port_read(&port, &config, &reason))
		fail_msg("%s", reason.text);
}

static void expect_device(unsigned int index, const char *name, const char *address, bool network)
{
	struct sv_gid_text text;

	load(index);
	assert_string_equal(config.name, name);
	assert_string_equal(sv_gid_text(&port.gids[0].gid, &text), address);
	assert_int_equal(config.network, network);
}

static void expect_refusal(const char *variable, const char *value, const char *words)
{
	setenv(variable, value, 1);
	assert_false(sv_config_from_environment(&config, &reason));
	if (!strstr(reason.text, words))
		fail_msg("%s=%s gave: %s", variable, value, reason.text);
	unsetenv(variable);
}

static void further_devices_get_loopback_addresses_and_no_network(void **state)
{
	(void)state;
	setenv("SOFTVERBS_DEVICES", "16", 1);
	expect_device(1, "soft1", "127.115.118.1", false);
	expect_device(15, "soft15", "127.115.118.15", false);
	assert_int_equal(sv_device_of_loopback(&port.gids[0].gid), 15);
}

static void the_first_device_is_the_same_among_others(void **state)
{
	(void)state;
	load(0);

	const struct sv_port alone = port;

	setenv("SOFTVERBS_DEVICES", "3", 1);
	expect_device(0, "soft0", "127.0.0.1", false);
	assert_int_equal(port.guid, alone.guid);
	assert_memory_equal(port.gids, alone.gids, sizeof(port.gids));
}

static void guids_differ_whether_derived_or_set(void **state)
{
	__be64 guids[SV_MAX_DEVICES];

	(void)state;
	setenv("SOFTVERBS_DEVICES", "16", 1);
	for (unsigned int i = 0; i < SV_MAX_DEVICES; i++) {
		load(i);
		guids[i] = sv_port_node_guid(&port, &config);
		for (unsigned int earlier = 0; earlier < i; earlier++)
			assert_int_not_equal(guids[earlier], guids[i]);
	}
	setenv("SOFTVERBS_SET", "node_guid=0002:c903:0000:00ff", 1);
	load(5);
	sv_config_for_device(&config, &config, 1);
	assert_int_equal(be64toh(sv_port_node_guid(&port, &config)), 0x0002c90300000100);
}

static void names_count_on_from_the_first(void **state)
{
	const char *names[][2] = { { "mlx5_0", "mlx5_2" }, { "nic", "nic2" }, { "r09", "r11" } };

	(void)state;
	setenv("SOFTVERBS_DEVICES", "3", 1);
	for (size_t i = 0; i < SV_COUNT_OF(names); i++) {
		setenv("SOFTVERBS_NAME", names[i][0], 1);
		expect_device(0, names[i][0], "127.0.0.1", false);
		expect_device(2, names[i][1], "127.115.118.2", false);
	}
}

static void one_address_puts_every_device_on_the_network(void **state)
{
	(void)state;
	setenv("SOFTVERBS_DEVICE", "name=a;addr=127.0.0.9, netdev=lo,name=b", 1);
	setenv("SOFTVERBS_DEVICES", "3", 1);
	expect_device(0, "a", "127.0.0.1", true);
	expect_device(1, "b", "127.0.0.9", true);
	expect_device(2, "soft2", "127.115.118.2", true);
	setenv("SOFTVERBS_ADDR", "127.0.0.7", 1);
	expect_device(0, "a", "127.0.0.7", true);
}

static void an_interface_leaves_out_the_address_of_another_device(void **state)
{
	const union ibv_gid taken = sv_loopback_of_device(0);

	(void)state;
	setenv("SOFTVERBS_DEVICE", "netdev=lo;addr=127.0.0.1", 1);
	load(0);
	assert_int_equal(sv_port_find_gid(&port, &taken), -1);
}

static void wrong_devices_are_refused(void **state)
{
	(void)state;
	expect_refusal("SOFTVERBS_DEVICES", "17", "from 1 to 16");
	expect_refusal("SOFTVERBS_DEVICES", "0", "from 1 to 16");
	expect_refusal("SOFTVERBS_DEVICES", "two", "from 1 to 16");
	expect_refusal("SOFTVERBS_DEVICE", ",;,;,;,;,;,;,;,;,;,;,;,;,;,;,;,;,", "up to 16");
	expect_refusal("SOFTVERBS_DEVICE", "name=a;name=a", "two devices have the name a");
	expect_refusal("SOFTVERBS_DEVICE", "name=soft1;,", "two devices have the name soft1");
	expect_refusal("SOFTVERBS_DEVICE", "addr=::2;addr=0::2", "both have the address ::2");
	expect_refusal("SOFTVERBS_DEVICE", "netdev=lo;netdev=lo", "both have the addresses of lo");
	expect_refusal("SOFTVERBS_DEVICE", "mtu=9000", "'mtu' is not a key");
	expect_refusal("SOFTVERBS_DEVICE", "name=", "needs a value");
	expect_refusal("SOFTVERBS_DEVICE", "name=a,name=b", "name twice");
	expect_refusal("SOFTVERBS_DEVICE", "name=../a", "not a device name");
	setenv("SOFTVERBS_DEVICE", "name=a;name=b", 1);
	expect_refusal("SOFTVERBS_DEVICES", "1", "fewer than the 2");
}

static void the_mlx5_layout_has_ipv4_and_roce_v2_at_index_3(void **state)
{
	const char *addresses[] = { "", "127.0.0.9" };

	(void)state;
	setenv("SOFTVERBS_SET", "gid_layout=mlx5", 1);
	for (size_t i = 0; i < SV_COUNT_OF(addresses); i++) {
		setenv("SOFTVERBS_ADDR", addresses[i], 1);
		load(0);
		for (unsigned int index = 0; index < 4; index++) {
			assert_int_equal(sv_port_gid_type(&port, &config, index),
					 index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1);
			assert_int_equal(sv_port_find_gid(&port, &port.gids[index].gid), index | 1);
		}
		assert_memory_equal(port.gids[0].gid.raw, "\xfe\x80", 2);
		assert_true(sv_gid_is_ipv4(&port.gids[3].gid));
	}
}

#define TEST(name) cmocka_unit_test_setup(name, clear_variables)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(further_devices_get_loopback_addresses_and_no_network),
		TEST(the_first_device_is_the_same_among_others),
		TEST(guids_differ_whether_derived_or_set),
		TEST(names_count_on_from_the_first),
		TEST(one_address_puts_every_device_on_the_network),
		TEST(an_interface_leaves_out_the_address_of_another_device),
		TEST(wrong_devices_are_refused),
		TEST(the_mlx5_layout_has_ipv4_and_roce_v2_at_index_3),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
