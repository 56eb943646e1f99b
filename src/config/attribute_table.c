/* The attributes, in the order of ibv_devinfo -v, and how they depend on each other. */
#include <assert.h>

#include "config/attribute.h"

/* clang-format off */
static const struct sv_choice device_caps[] = {
#define CAP(name) { #name, IBV_DEVICE_##name }
	CAP(RESIZE_MAX_WR), CAP(BAD_PKEY_CNTR), CAP(BAD_QKEY_CNTR), CAP(RAW_MULTI),
	CAP(AUTO_PATH_MIG), CAP(CHANGE_PHY_PORT), CAP(UD_AV_PORT_ENFORCE), CAP(CURR_QP_STATE_MOD),
	CAP(SHUTDOWN_PORT), CAP(INIT_TYPE), CAP(PORT_ACTIVE_EVENT), CAP(SYS_IMAGE_GUID),
	CAP(RC_RNR_NAK_GEN), CAP(SRQ_RESIZE), CAP(N_NOTIFY_CQ), CAP(MEM_WINDOW), CAP(UD_IP_CSUM),
	CAP(XRC), CAP(MEM_MGT_EXTENSIONS), CAP(MEM_WINDOW_TYPE_2A), CAP(MEM_WINDOW_TYPE_2B),
	CAP(RC_IP_CSUM), CAP(RAW_IP_CSUM), CAP(MANAGED_FLOW_STEERING),
	{ 0 },
#undef CAP
};
static const struct sv_choice odp_caps[] = {
	{ "ODP_SUPPORT", IBV_ODP_SUPPORT }, { "ODP_SUPPORT_IMPLICIT", IBV_ODP_SUPPORT_IMPLICIT },
	{ 0 },
};
static const struct sv_choice odp_operations[] = {
	{ "SUPPORT_SEND", IBV_ODP_SUPPORT_SEND }, { "SUPPORT_RECV", IBV_ODP_SUPPORT_RECV },
	{ "SUPPORT_WRITE", IBV_ODP_SUPPORT_WRITE }, { "SUPPORT_READ", IBV_ODP_SUPPORT_READ },
	{ "SUPPORT_ATOMIC", IBV_ODP_SUPPORT_ATOMIC }, { "SUPPORT_SRQ", IBV_ODP_SUPPORT_SRQ_RECV },
	{ "SUPPORT_FLUSH", SV_ODP_SUPPORT_FLUSH },
	{ "SUPPORT_ATOMIC_WRITE", SV_ODP_SUPPORT_ATOMIC_WRITE }, { 0 },
};
static const struct sv_choice atomic_caps[] = {
	{ "ATOMIC_NONE", IBV_ATOMIC_NONE }, { "ATOMIC_HCA", IBV_ATOMIC_HCA },
	{ "ATOMIC_GLOB", IBV_ATOMIC_GLOB }, { 0 },
};
static const struct sv_choice mtus[] = {
	{ "256", IBV_MTU_256 }, { "512", IBV_MTU_512 }, { "1024", IBV_MTU_1024 },
	{ "2048", IBV_MTU_2048 }, { "4096", IBV_MTU_4096 }, { 0 },
};
static const struct sv_choice link_layers[] = {
	{ "Ethernet", IBV_LINK_LAYER_ETHERNET }, { "InfiniBand", IBV_LINK_LAYER_INFINIBAND },
	{ "IB", IBV_LINK_LAYER_INFINIBAND }, { 0 },
};
static const struct sv_choice gid_layouts[] = {
	{ "plain", SV_GID_LAYOUT_PLAIN }, { "mlx5", SV_GID_LAYOUT_MLX5 }, { 0 },
};
static const struct sv_choice widths[] = {
	{ "1X", 1 }, { "2X", 16 }, { "4X", 2 }, { "8X", 4 }, { "12X", 8 }, { 0 },
};
static const struct sv_choice speeds[] = {
	{ "2.5 Gbps", 1 }, { "5.0 Gbps", 2 }, { "10.0 Gbps", 4 }, { "10.0 Gbps", 8 },
	{ "14.0 Gbps", 16 }, { "25.0 Gbps", 32 }, { "50.0 Gbps", 64 }, { "100.0 Gbps", 128 },
	{ "200.0 Gbps", 256 }, { 0 },
};

#define AT(name, field, what)                                     \
	.key = (name), .offset = offsetof(struct sv_config, field), \
	.size = sizeof(((struct sv_config *)NULL)->field), .kind = SV_ATTRIBUTE_##what
#define DEVICE(field, what) AT(#field, device.orig_attr.field, what)
#define EXTENDED(field, what) AT(#field, device.field, what)
#define PORT(field, what) AT(#field, port.field, what)
#define ODP(field) AT(#field, device.odp_caps.per_transport_caps.field, MASK)

const struct sv_attribute sv_attributes[] = {
	{ DEVICE(fw_ver, TEXT) },
	{ DEVICE(node_guid, GUID) },
	{ DEVICE(sys_image_guid, GUID) },
	{ DEVICE(vendor_id, ID), .hexadecimal = true },
	{ DEVICE(vendor_part_id, ID) },
	{ DEVICE(hw_ver, ID), .hexadecimal = true },
	{ AT("board_id", board_id, TEXT) },
	{ DEVICE(phys_port_cnt, LIMIT), .minimum = 1 },
	{ DEVICE(max_mr_size, LIMIT), .hexadecimal = true },
	{ DEVICE(page_size_cap, MASK) },
	{ DEVICE(max_qp, LIMIT) },
	{ DEVICE(max_qp_wr, LIMIT) },
	{ DEVICE(device_cap_flags, MASK), .choices = device_caps },
	{ DEVICE(max_sge, LIMIT) },
	{ DEVICE(max_sge_rd, LIMIT) },
	{ DEVICE(max_cq, LIMIT) },
	{ DEVICE(max_cqe, LIMIT) },
	{ DEVICE(max_mr, LIMIT) },
	{ DEVICE(max_pd, LIMIT) },
	{ DEVICE(max_qp_rd_atom, LIMIT) },
	{ DEVICE(max_ee_rd_atom, LIMIT) },
	{ DEVICE(max_res_rd_atom, LIMIT) },
	{ DEVICE(max_qp_init_rd_atom, LIMIT) },
	{ DEVICE(max_ee_init_rd_atom, LIMIT) },
	{ DEVICE(atomic_cap, LIMIT), .choices = atomic_caps },
	{ DEVICE(max_ee, LIMIT) },
	{ DEVICE(max_rdd, LIMIT) },
	{ DEVICE(max_mw, LIMIT) },
	{ DEVICE(max_raw_ipv6_qp, LIMIT) },
	{ DEVICE(max_raw_ethy_qp, LIMIT) },
	{ DEVICE(max_mcast_grp, LIMIT) },
	{ DEVICE(max_mcast_qp_attach, LIMIT) },
	{ DEVICE(max_total_mcast_qp_attach, LIMIT) },
	{ DEVICE(max_ah, LIMIT) },
	{ DEVICE(max_fmr, LIMIT) },
	{ DEVICE(max_srq, LIMIT) },
	{ DEVICE(max_srq_wr, LIMIT) },
	{ DEVICE(max_srq_sge, LIMIT) },
	{ DEVICE(max_pkeys, LIMIT) },
	{ DEVICE(local_ca_ack_delay, ID) },
	{ AT("general_odp_caps", device.odp_caps.general_caps, MASK), .choices = odp_caps },
	{ ODP(rc_odp_caps), .choices = odp_operations },
	{ ODP(uc_odp_caps), .choices = odp_operations },
	{ ODP(ud_odp_caps), .choices = odp_operations },
	{ EXTENDED(xrc_odp_caps, MASK), .choices = odp_operations },
	{ EXTENDED(completion_timestamp_mask, FEATURE), .hexadecimal = true },
	{ EXTENDED(hca_core_clock, FEATURE), .unit = "kHz" },
	{ EXTENDED(raw_packet_caps, LIMIT) },
	{ AT("max_tso", device.tso_caps.max_tso, LIMIT) },
	{ AT("max_rwq_indirection_tables", device.rss_caps.max_rwq_indirection_tables, LIMIT) },
	{ EXTENDED(max_wq_type_rq, LIMIT) },
	{ AT("qp_rate_limit_max", device.packet_pacing_caps.qp_rate_limit_max, LIMIT), .unit = "kbps" },
	{ AT("max_rndv_hdr_size", device.tm_caps.max_rndv_hdr_size, LIMIT) },
	{ AT("max_num_tags", device.tm_caps.max_num_tags, LIMIT) },
	{ AT("max_ops", device.tm_caps.max_ops, LIMIT) },
	{ AT("tm_max_sge", device.tm_caps.max_sge, LIMIT) },
	{ AT("max_cq_count", device.cq_mod_caps.max_cq_count, LIMIT) },
	{ EXTENDED(max_dm_size, LIMIT), .unit = "Bytes" },
	{ AT("num_comp_vectors", num_comp_vectors, LIMIT), .minimum = 1 },
	{ AT("max_inline_data", max_inline_data, LIMIT) },
	{ PORT(max_mtu, LIMIT), .choices = mtus },
	{ PORT(active_mtu, LIMIT), .choices = mtus },
	{ PORT(link_layer, ID), .choices = link_layers },
	{ PORT(max_msg_sz, LIMIT), .hexadecimal = true },
	{ PORT(pkey_tbl_len, LIMIT), .minimum = 1 },
	{ PORT(gid_tbl_len, LIMIT), .minimum = 1 },
	{ AT("gid_layout", gid_layout, ID), .choices = gid_layouts },
	{ PORT(active_width, ID), .choices = widths },
	{ PORT(active_speed, LIMIT), .choices = speeds, .maximum = 128 },
	{ 0 },
};
/* clang-format on */

static_assert(SV_COUNT_OF(sv_attributes) <= SV_MAX_ATTRIBUTES, "raise SV_MAX_ATTRIBUTES");

static void settle_port(struct ibv_port_attr *port)
{
	port->active_mtu = SV_MIN(port->active_mtu, port->max_mtu);
	if (port->link_layer == IBV_LINK_LAYER_INFINIBAND) {
		port->lid = 1;
		port->sm_lid = 1;
		port->flags &= ~IBV_QPF_GRH_REQUIRED;
		port->port_cap_flags &= ~IBV_PORT_IP_BASED_GIDS;
	}
}

static void settle_windows(struct ibv_device_attr *device)
{
	if (!(device->device_cap_flags & IBV_DEVICE_MEM_WINDOW))
		device->max_mw = 0;
	if (!device->max_mw)
		device->device_cap_flags &=
			~(IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
}

void sv_attributes_settle(struct sv_config *config)
{
	struct ibv_device_attr_ex *device = &config->device;
	struct ibv_device_attr *basic = &device->orig_attr;

	settle_port(&config->port);
	settle_windows(basic);
	basic->max_sge_rd = SV_MIN(basic->max_sge_rd, basic->max_sge);
	if (!basic->max_srq) {
		basic->max_srq_wr = 0;
		basic->max_srq_sge = 0;
	}
	if (!(device->odp_caps.general_caps & IBV_ODP_SUPPORT)) {
		device->odp_caps = (struct ibv_odp_caps){ 0 };
		device->xrc_odp_caps = 0;
	}
	if (!device->tm_caps.max_num_tags)
		device->tm_caps = (struct ibv_tm_caps){ 0 };
	device->device_cap_flags_ex = basic->device_cap_flags | SV_EXTENDED_CAPS;
}
