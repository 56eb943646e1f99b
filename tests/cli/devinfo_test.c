/* The reader of ibv_devinfo's output. nic-devinfo.txt describes an invented NIC. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "config/devinfo.h"
#include "config/text_file.h"

static struct sv_config config;
static struct sv_devinfo_report report;
static struct sv_reason reason;
static const struct ibv_device_attr *const device = &config.device.orig_attr;

static bool read_as(const char *name, const char *text)
{
	char *copy = strdup(text);

	sv_config_defaults(&config);
	(void)snprintf(config.name, sizeof(config.name), "%s", name);

	bool accepted = sv_devinfo_apply(&config, copy, &report, &reason);

	free(copy);
	return accepted;
}

static void accept_text(const char *text)
{
	if (!read_as("soft0", text))
		fail_msg("refused: %s", reason.text);
}

static void expect_refusal(const char *text, const char *words)
{
	assert_false(read_as("soft0", text));
	if (!strstr(reason.text, words))
		fail_msg("no '%s' in: %s", words, reason.text);
}

static void a_whole_file_gives_limits_capabilities_and_ids(void **state)
{
	(void)state;
	sv_config_defaults(&config);
	assert_true(sv_devinfo_apply_file(&config, SAMPLE, &report, &reason));

	assert_string_equal(device->fw_ver, "16.35.2000");
	assert_string_equal(config.board_id, "XX_0000000013");
	assert_int_equal(be64toh(device->node_guid), 0x0a1b2c0300d4e5f6);
	assert_int_equal(device->vendor_part_id, 4121);
	assert_int_equal(device->max_qp_wr, 8192);
	assert_int_equal(device->max_sge, 13);
	assert_int_equal(config.device.tm_caps.max_sge, 1);
	assert_int_equal(device->atomic_cap, IBV_ATOMIC_HCA);
	assert_false(device->device_cap_flags & (IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_AUTO_PATH_MIG));
	assert_int_equal(config.device.odp_caps.general_caps, IBV_ODP_SUPPORT);
	assert_int_equal(config.device.odp_caps.per_transport_caps.uc_odp_caps, 0);
	assert_int_equal(config.device.xrc_odp_caps,
			 IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_SRQ_RECV);
	assert_int_equal(config.device.max_dm_size, 131072);
	assert_int_equal(config.port.active_mtu, IBV_MTU_2048);
	assert_int_equal(config.port.link_layer, IBV_LINK_LAYER_ETHERNET);

	assert_true(report.infiniband);
	assert_false(report.cut_short);
	assert_non_null(strstr(report.shortfall.changed.text, "max_qp 131072 (not 262144)"));
	assert_non_null(
		strstr(report.shortfall.off.text, "MANAGED_FLOW_STEERING, raw_packet_caps"));
}

static void what_the_nic_lacks_is_turned_off(void **state)
{
	(void)state;
	accept_text("hca_id: a\n max_qp: 1\n completion_timestamp_mask not supported\n"
		    " core clock not supported\n max_wq_type_rq: 0\n tag matching not supported\n "
		    "port: 1\n");
	assert_int_equal(config.device.completion_timestamp_mask, 0);
	assert_int_equal(config.device.hca_core_clock, 0);
	assert_int_equal(config.device.tm_caps.max_num_tags, 0);
	assert_int_equal(config.device.max_dm_size, 0);
}

static void the_name_chooses_among_devices(void **state)
{
	const char *text = "hca_id: a\n max_qp: 1\nhca_id: b\n max_qp: 2\n max_cq: 3\n";

	(void)state;
	accept_text(text);
	assert_int_equal(device->max_qp, 1);
	assert_int_not_equal(device->max_cq, 3);
	assert_string_equal(report.others.text, "b (line 3)");

	assert_true(read_as("b", text));
	assert_int_equal(device->max_qp, 2);
	assert_string_equal(report.others.text, "");
}

static void a_listing_without_limits_may_come_first(void **state)
{
	(void)state;
	accept_text("$ ibv_devinfo\nhca_id: a\n port: 1\n max_mtu: 1024 (3)\n"
		    "$ ibv_devinfo -v\nhca_id: a\n max_qp: 9\n");
	assert_int_equal(device->max_qp, 9);
	assert_int_equal(report.line, 6);
	assert_true(report.cut_short);
}

static void the_first_active_port_counts(void **state)
{
	(void)state;
	accept_text("max_qp: 1\n"
		    "port: 1\n state: PORT_DOWN (1)\n active_mtu: 256 (1)\n gid_tbl_len: 3\n"
		    "port: 2\n state: PORT_ACTIVE (4)\n active_mtu: 512 (2)\n"
		    "port: 3\n state: PORT_ACTIVE (4)\n active_mtu: 1024 (3)\n");
	assert_int_equal(config.port.active_mtu, IBV_MTU_512);
	assert_int_equal(config.port.gid_tbl_len, SV_MAX_GIDS);

	accept_text("max_qp: 1\nport: 1\n state: PORT_DOWN (1)\n active_mtu: 256 (1)\n"
		    " active_width: invalid widthX (0)\n");
	assert_int_equal(config.port.active_mtu, IBV_MTU_4096);
}

static void other_versions_and_transports_are_understood(void **state)
{
	(void)state;
	accept_text("transport: iWARP (1)\n max_qp: 4\n max_comp_cntr: 8\n hca_core_clock: 156250\n"
		    " ud_odp_caps:\n SUPPORT_SEND\n dc_odp_caps:\n SUPPORT_RECV\n"
		    " pkey_tbl_len: 0\n active_speed: 200.0 Gbps (256)\n effective_speed: 800.0 "
		    "Gbps\n");
	assert_int_equal(config.device.odp_caps.per_transport_caps.ud_odp_caps,
			 IBV_ODP_SUPPORT_SEND);
	assert_int_equal(config.port.pkey_tbl_len, 1);
	assert_int_equal(config.port.active_speed, 128);
	assert_string_equal(report.shortfall.off.text, "transport iWARP (1)");
}

static void an_ambiguous_file_is_refused_by_line(void **state)
{
	(void)state;
	expect_refusal("max_qp: 1\nmax_cq: 2\nmax_qp: 3\n",
		       "line 3: max_qp is 3, but line 1 says 1");
	expect_refusal("\nmax_qp: 16,384\n", "line 2: max_qp takes a whole number");
	expect_refusal("max_qp:\n", "line 1: max_qp takes a whole number");
	expect_refusal("max_cq: 1\nmax_qp 5\n", "line 2: max_qp has no colon");
	expect_refusal("\n\nhca_id: a\n fw_ver: 1\n", "line 3: a has no limits");
	expect_refusal("No IB devices found\n", "ibv_devinfo -v");
}

/* Whatever is accepted stays within the ceilings that size the device's arrays. */
static void a_damaged_file_is_refused_or_harmless(void **state)
{
	static const char alphabet[] = "\n\n:: 0123456789x(";
	char *sample = sv_text_file_read(SAMPLE, &reason);
	unsigned int seed = 1;

	(void)state;
	assert_non_null(sample);
	for (int round = 0; round < 3000; round++) {
		char *text = strdup(sample);
		size_t size = strlen(text);

		for (int i = 0; i < 6; i++)
			text[(size_t)rand_r(&seed) % size] =
				alphabet[(size_t)rand_r(&seed) % sizeof(alphabet)];
		if (read_as("soft0", text)) {
			assert_in_range(device->max_sge, 0, SV_MAX_SGE);
			assert_in_range(device->max_qp_rd_atom, 0, SV_MAX_RD_ATOMIC);
			assert_in_range(config.port.gid_tbl_len, 1, SV_MAX_GIDS);
			assert_in_range(config.port.max_mtu, IBV_MTU_256, IBV_MTU_4096);
		} else {
			assert_non_null(strstr(reason.text, "line"));
		}
		free(text);
	}
	free(sample);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_whole_file_gives_limits_capabilities_and_ids),
		cmocka_unit_test(what_the_nic_lacks_is_turned_off),
		cmocka_unit_test(the_name_chooses_among_devices),
		cmocka_unit_test(a_listing_without_limits_may_come_first),
		cmocka_unit_test(the_first_active_port_counts),
		cmocka_unit_test(other_versions_and_transports_are_understood),
		cmocka_unit_test(an_ambiguous_file_is_refused_by_line),
		cmocka_unit_test(a_damaged_file_is_refused_or_harmless),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
