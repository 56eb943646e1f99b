#include "host/view_devices.h"

#include <string.h>

#include "config/attribute.h"
#include "config/link_rate.h"
#include "host/totals.h"
#include "host/view_pci.h"

/* For printf, with a device's index and name. */
#define DEVICE SV_VIEW_FUNCTION "/infiniband/%s"
#define PORT DEVICE "/ports/1"

#define RDMA_CM "/sys/devices/virtual/misc/rdma_cm"
/* Those of SV_VIEW_DEVICE. */
#define DEVICE_NUMBERS "1:3"

/* The version of <rdma/ib_user_verbs.h> and of <rdma/rdma_user_cm.h>. */
enum {
	UVERBS_ABI = 6,
	RDMA_CM_ABI = 4
};

/* InfiniBand's counters, as sums of ours. It counts data in words of four bytes. */
static const struct standard_counter {
	const char *name;
	unsigned int unit;
	unsigned int term_count;
	enum sv_counter terms[2];
} standard_counters[] = {
	{ "port_xmit_data", 4, 1, { SV_COUNTER_SENT_BYTES } },
	{ "port_rcv_data", 4, 1, { SV_COUNTER_RECEIVED_BYTES } },
	{ "port_xmit_packets", 1, 1, { SV_COUNTER_SENT_PACKETS } },
	{ "port_rcv_packets", 1, 1, { SV_COUNTER_RECEIVED_PACKETS } },
	{ "port_xmit_discards", 1, 1, { SV_COUNTER_SEND_DISCARDS } },
	{ "port_rcv_errors", 1, 2, { SV_COUNTER_MALFORMED, SV_COUNTER_BAD_ICRC } },
	{ "link_downed", 1, 1, { SV_COUNTER_LINK_DOWNED } },
	{ "port_rcv_constraint_errors", 1, 1, { SV_COUNTER_BAD_PKEY } },
};

static void describe_identity(struct sv_view_writer *writer, const struct sv_config *config,
			      const struct sv_port *port)
{
	const struct ibv_device_attr *device = &config->device.orig_attr;
	struct sv_attribute_text guid;

	sv_view_enter(writer, "/sys/class/infiniband");
	sv_view_link(writer, config->name, DEVICE, config->index, config->name);
	sv_view_enter(writer, DEVICE, config->index, config->name);
	sv_view_link(writer, "device", SV_VIEW_FUNCTION, config->index);
	sv_view_link(writer, "subsystem", "/sys/class/infiniband");
	sv_view_put(writer, "uevent", "NAME=%s", config->name);
	sv_view_put(writer, "node_type", "%d: CA", IBV_NODE_CA);
	sv_view_put(writer, "node_desc", "softverbs %s", config->name);
	sv_view_put(writer, "node_guid", "%s",
		    sv_guid_format(sv_port_node_guid(port, config), &guid));
	sv_view_put(writer, "sys_image_guid", "%s",
		    sv_guid_format(sv_port_system_guid(port, config), &guid));
	sv_view_put(writer, "fw_ver", "%s", device->fw_ver);
	sv_view_put(writer, "hw_rev", "0x%x", device->hw_ver);
	sv_view_put(writer, "hca_type", "softverbs");
	sv_view_put(writer, "board_id", "%s", config->board_id);
}

static void describe_rate(struct sv_view_writer *writer, const struct ibv_port_attr *attr)
{
	const struct sv_link_rate rate = sv_link_rate_of(attr);

	sv_view_put(writer, "rate", "%u%s Gb/sec (%uX %s)", rate.tenths / 10,
		    rate.tenths % 10 ? ".5" : "", rate.lanes, rate.generation);
}

static void describe_gid(struct sv_view_writer *writer, const struct sv_config *config,
			 const struct sv_port *port, unsigned int index)
{
	const union ibv_gid *gid = &port->gids[index].gid;
	bool is_v2 = sv_port_gid_type(port, config, index) == IBV_GID_TYPE_ROCE_V2;
	struct sv_attribute_text halves[2];
	char name[32];
	char type[32];
	char netdev[32];

	(void)snprintf(name, sizeof(name), "gids/%u", index);
	(void)snprintf(type, sizeof(type), "gid_attrs/types/%u", index);
	(void)snprintf(netdev, sizeof(netdev), "gid_attrs/ndevs/%u", index);
	sv_view_put(writer, name, "%s:%s", sv_guid_format(gid->global.subnet_prefix, &halves[0]),
		    sv_guid_format(gid->global.interface_id, &halves[1]));
	if (port->gids[index].valid) {
		sv_view_put(writer, type, "%s", is_v2 ? "RoCE v2" : "IB/RoCE v1");
		sv_view_put(writer, netdev, "%s", port->netdev);
	} else {
		sv_view_add(writer, SV_NODE_UNREADABLE, type, NULL, 0);
		sv_view_add(writer, SV_NODE_UNREADABLE, netdev, NULL, 0);
	}
}

static void describe_port(struct sv_view_writer *writer, const struct sv_config *config,
			  const struct sv_port *port)
{
	const struct ibv_port_attr *attr = &config->port;
	bool roce = attr->link_layer == IBV_LINK_LAYER_ETHERNET;

	sv_view_enter(writer, PORT, config->index, config->name);
	sv_view_put(writer, "state", "%s", port->active ? "4: ACTIVE" : "1: DOWN");
	sv_view_put(writer, "phys_state", "%s", port->active ? "5: LinkUp" : "3: Disabled");
	sv_view_put(writer, "link_layer", "%s", roce ? "Ethernet" : "InfiniBand");
	sv_view_put(writer, "cap_mask", "0x%08x", attr->port_cap_flags);
	sv_view_put(writer, "lid", "0x%x", attr->lid);
	sv_view_put(writer, "lid_mask_count", "%d", attr->lmc);
	sv_view_put(writer, "sm_lid", "0x%x", attr->sm_lid);
	sv_view_put(writer, "sm_sl", "%d", attr->sm_sl);
	sv_view_put(writer, "pkeys/0", "0xffff");
	describe_rate(writer, attr);
	for (unsigned int i = 0; i < (unsigned int)attr->gid_tbl_len; i++)
		describe_gid(writer, config, port, i);
}

static void describe_counters(struct sv_view_writer *writer, const struct sv_config *config)
{
	sv_view_enter(writer, PORT "/counters", config->index, config->name);
	for (size_t i = 0; i < SV_COUNT_OF(standard_counters); i++)
		sv_view_add(writer, SV_NODE_COUNTER, standard_counters[i].name, NULL, 0);
	/* Faults of a physical link, which this port cannot have. */
	sv_view_put(writer, "symbol_error", "0");
	sv_view_put(writer, "link_error_recovery", "0");
	sv_view_put(writer, "local_link_integrity_errors", "0");
	sv_view_put(writer, "port_rcv_remote_physical_errors", "0");

	sv_view_enter(writer, PORT "/hw_counters", config->index, config->name);
	for (enum sv_counter counter = 0; counter < SV_COUNTER_COUNT; counter++)
		sv_view_add(writer, SV_NODE_COUNTER, sv_counter_name(counter), NULL, 0);
	sv_view_put(writer, "lifespan", "0"); /* No value is cached. */
}

uint64_t sv_view_read_counter(const struct sv_node *node, struct sv_config *config)
{
	uint64_t totals[SV_COUNTER_COUNT];

	sv_config_for_device(config, config, node->device);
	sv_totals_collect(config, totals);
	return sv_view_counter_from(node, totals);
}

uint64_t sv_view_counter_from(const struct sv_node *node, const uint64_t *totals)
{
	const char *name = basename(node->path);
	uint64_t sum = 0;

	for (enum sv_counter counter = 0; counter < SV_COUNTER_COUNT; counter++)
		if (strcmp(name, sv_counter_name(counter)) == 0)
			return totals[counter];
	for (size_t i = 0; i < SV_COUNT_OF(standard_counters); i++) {
		const struct standard_counter *counter = &standard_counters[i];

		if (strcmp(name, counter->name) != 0)
			continue;
		for (unsigned int term = 0; term < counter->term_count; term++)
			sum += totals[counter->terms[term]];
		sum /= counter->unit;
	}
	return sum;
}

static void describe_device_file(struct sv_view_writer *writer, const char *name,
				 const char *subsystem)
{
	sv_view_put(writer, "dev", DEVICE_NUMBERS);
	sv_view_put(writer, "uevent", "DEVNAME=infiniband/%s", name);
	sv_view_link(writer, "subsystem", "%s", subsystem);
	sv_view_enter(writer, "/dev/infiniband");
	sv_view_add(writer, SV_NODE_DEVICE, name, NULL, 0);
}

static void describe_uverbs(struct sv_view_writer *writer, const struct sv_config *config)
{
	char name[24];

	(void)snprintf(name, sizeof(name), "uverbs%u", config->index);
	sv_view_enter(writer, "/sys/class/infiniband_verbs");
	sv_view_link(writer, name, SV_VIEW_FUNCTION "/infiniband_verbs/%s", config->index, name);
	sv_view_enter(writer, SV_VIEW_FUNCTION "/infiniband_verbs/%s", config->index, name);
	sv_view_put(writer, "ibdev", "%s", config->name);
	sv_view_put(writer, "abi_version", "1");
	sv_view_link(writer, "device", SV_VIEW_FUNCTION, config->index);
	describe_device_file(writer, name, "/sys/class/infiniband_verbs");
}

/* Claiming these directories hides the host's own RDMA devices, which no program could use. */
static void describe_classes(struct sv_view_writer *writer)
{
	sv_view_enter(writer, "/dev/infiniband");
	sv_view_claim(writer);
	sv_view_enter(writer, "/sys/class/infiniband");
	sv_view_claim(writer);
	sv_view_enter(writer, "/sys/class/infiniband_verbs");
	sv_view_claim(writer);
	sv_view_put(writer, "abi_version", "%d", UVERBS_ABI);
	sv_view_enter(writer, "/sys/class/misc");
	sv_view_link(writer, "rdma_cm", RDMA_CM);
	sv_view_enter(writer, RDMA_CM);
	sv_view_claim(writer);
	sv_view_put(writer, "abi_version", "%d", RDMA_CM_ABI);
	describe_device_file(writer, "rdma_cm", "/sys/class/misc");
}

/* `ifindexes` has the netdev of each earlier device, and gains this one's. */
static void describe_device(struct sv_view_writer *writer, const struct sv_config *config,
			    bool is_down, uint32_t ifindexes[SV_MAX_DEVICES])
{
	struct sv_port port = { 0 };
	struct sv_reason reason;
	unsigned int first = 0;

	if (!sv_port_read(&port, config, &reason))
		return;
	port.active &= !is_down;
	ifindexes[config->index] = port.ifindex;
	while (ifindexes[first] != port.ifindex)
		first++;
	writer->device = config->index;
	sv_view_describe_function(writer, config);
	sv_view_describe_netdev(writer, config, &port, first);
	describe_identity(writer, config, &port);
	describe_port(writer, config, &port);
	describe_counters(writer, config);
	describe_uverbs(writer, config);
}

bool sv_view_describe(struct sv_view *view, struct sv_config *config,
		      struct sv_conditions conditions)
{
	*view = (struct sv_view){ 0 };

	struct sv_view_writer writer = { .stream = open_memstream(&view->records, &view->size) };
	uint32_t ifindexes[SV_MAX_DEVICES] = { 0 };

	if (!writer.stream)
		return false;
	describe_classes(&writer);
	sv_view_describe_bus(&writer);
	for (unsigned int index = 0; index < config->device_count; index++) {
		sv_config_for_device(config, config, index);
		if (!(conditions.removed >> index & 1))
			describe_device(&writer, config, conditions.down >> index & 1, ifindexes);
	}

	bool failed = ferror(writer.stream);

	if (fclose(writer.stream) == 0 && !failed && view->records)
		return true;
	sv_view_free(view);
	return false;
}
