/* The settings of a plain `softverbs run`, which are also the most that the device can do. */
#include <string.h>

#include "config/config.h"

enum {
	MAX_QP = 131072,
	MAX_OBJECTS = 1 << 20,
	MAX_GROUPS = 8192,
	MAX_GROUP_MEMBERS = 240,

	/* A locally administered OUI. A real vendor's makes programs try that vendor's own API. */
	VENDOR_ID = 0x027376,
	/* perftest uses inline data and ibv_wr_*() only on parts that it knows, as it does this. */
	VENDOR_PART_ID = 4119,

	WIDTH_4X = 2,
	SPEED_25_GBPS = 32,
	PHYSICAL_LINK_UP = 5,

	DEVICE_CAPS = IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR |
		      IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
		      IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
		      IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_XRC |
		      IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_MEM_WINDOW_TYPE_2B,

	ODP_UD = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV,
	ODP_UC = ODP_UD | IBV_ODP_SUPPORT_WRITE,
	ODP_RC = ODP_UC | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC | SV_ODP_SUPPORT_FLUSH |
		 SV_ODP_SUPPORT_ATOMIC_WRITE,
};

static const struct ibv_device_attr_ex device = {
	.orig_attr = {
		.fw_ver = SV_VERSION,
		.vendor_id = VENDOR_ID,
		.vendor_part_id = VENDOR_PART_ID,
		.phys_port_cnt = 1,
		.device_cap_flags = DEVICE_CAPS,
		.atomic_cap = IBV_ATOMIC_GLOB,
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~UINT64_C(0xfff),
		.max_qp = MAX_QP,
		.max_qp_wr = 32768,
		.max_sge = SV_MAX_SGE,
		.max_sge_rd = SV_MAX_SGE,
		.max_qp_rd_atom = SV_MAX_RD_ATOMIC,
		.max_qp_init_rd_atom = SV_MAX_RD_ATOMIC,
		.max_res_rd_atom = MAX_QP * SV_MAX_RD_ATOMIC,
		.max_cq = MAX_OBJECTS,
		.max_cqe = 4194303,
		.max_pd = MAX_OBJECTS,
		.max_mr = MAX_OBJECTS,
		.max_mw = MAX_OBJECTS,
		.max_ah = MAX_OBJECTS,
		.max_srq = 16384,
		.max_srq_wr = 32768,
		.max_srq_sge = SV_MAX_SGE,
		.max_mcast_grp = MAX_GROUPS,
		.max_mcast_qp_attach = MAX_GROUP_MEMBERS,
		.max_total_mcast_qp_attach = MAX_GROUPS * MAX_GROUP_MEMBERS,
		.max_pkeys = 1,
		.local_ca_ack_delay = 15,
	},
	.device_cap_flags_ex = DEVICE_CAPS | SV_EXTENDED_CAPS,
	.cq_mod_caps = { .max_cq_count = UINT16_MAX, .max_cq_period = 4095 },
	.odp_caps = {
		.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
		.per_transport_caps = { ODP_RC, ODP_UC, ODP_UD },
	},
	.xrc_odp_caps = ODP_RC,
	.tm_caps = {
		.flags = IBV_TM_CAP_RC,
		.max_num_tags = 32768,
		.max_ops = 32768,
		.max_sge = SV_MAX_TM_SGE,
		.max_rndv_hdr_size = SV_MAX_RENDEZVOUS_HEADER,
	},
	.completion_timestamp_mask = UINT64_MAX,
	.hca_core_clock = 1000000, /* In kHz, so a tick is a nanosecond. */
	.max_dm_size = 256 * UINT64_C(1024),
	.phys_port_cnt_ex = 1,
};

static const struct ibv_port_attr port = {
	.state = IBV_PORT_ACTIVE,
	.phys_state = PHYSICAL_LINK_UP,
	.link_layer = IBV_LINK_LAYER_ETHERNET,
	.flags = IBV_QPF_GRH_REQUIRED,
	.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
	.max_mtu = IBV_MTU_4096,
	.active_mtu = IBV_MTU_4096,
	.max_msg_sz = 1 << 30,
	.gid_tbl_len = SV_MAX_GIDS,
	.pkey_tbl_len = 1,
	.max_vl_num = 1,
	.active_width = WIDTH_4X,
	.active_speed = SPEED_25_GBPS,
};

void sv_config_defaults(struct sv_config *config)
{
	memset(config, 0, sizeof(*config));
	strcpy(config->name, "soft0");
	config->device_count = 1;
	strcpy(config->board_id, "softverbs");
	config->log_level = SV_LOG_WARN;
	sv_users_init(&config->users);
	config->device = device;
	config->port = port;
	config->max_inline_data = SV_MAX_INLINE;
	config->num_comp_vectors = 64;
}
