/* What the view holds, in the formats of Linux's sysfs. */
#include "host/view.h"

#include <endian.h>
#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "config/attribute.h"

/* The version of <rdma/ib_user_verbs.h> and of <rdma/rdma_user_cm.h>. */
enum {
	UVERBS_ABI = 6,
	RDMA_CM_ABI = 4
};

struct writer {
	FILE *stream;
	char directory[160];
};

SV_PRINTF(2) static void enter(struct writer *writer, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(writer->directory, sizeof(writer->directory), format, arguments);
	va_end(arguments);
}

/* Adds a file of one line to the directory that was last entered. */
SV_PRINTF(3) static void put(struct writer *writer, const char *name, const char *format, ...)
{
	va_list arguments;

	(void)fprintf(writer->stream, "%s/%s%c", writer->directory, name, '\0');
	va_start(arguments, format);
	(void)vfprintf(writer->stream, format, arguments);
	va_end(arguments);
	(void)fprintf(writer->stream, "\n%c", '\0');
}

static void describe_identity(struct writer *writer, const struct sv_config *config,
			      const struct sv_port *port)
{
	const struct ibv_device_attr *device = &config->device.orig_attr;
	struct sv_attribute_text guid;

	enter(writer, "/sys/class/infiniband/%s", config->name);
	put(writer, "node_type", "%d: CA", IBV_NODE_CA);
	put(writer, "node_desc", "softverbs %s", config->name);
	put(writer, "node_guid", "%s", sv_guid_format(sv_port_node_guid(port, config), &guid));
	put(writer, "sys_image_guid", "%s",
	    sv_guid_format(sv_port_system_guid(port, config), &guid));
	put(writer, "fw_ver", "%s", device->fw_ver);
	put(writer, "hw_rev", "0x%x", device->hw_ver);
	put(writer, "hca_type", "softverbs");
	put(writer, "board_id", "%s", config->board_id);

	enter(writer, "/sys/class/infiniband/%s/device/net/%s", config->name, port->netdev);
	put(writer, "ifindex", "%u", port->ifindex);
	put(writer, "dev_port", "0");
}

/* The device is as near to one processor as to any other. */
static void describe_locality(struct writer *writer, const struct sv_config *config)
{
	int cpus = (int)SV_MIN(sysconf(_SC_NPROCESSORS_CONF), CPU_SETSIZE);
	char mask[CPU_SETSIZE / 32 * sizeof(",ffffffff")];

	cpus = SV_MAX(cpus, 1);

	char *end = mask + snprintf(mask, sizeof(mask), "%x", UINT32_MAX >> (-cpus & 31));

	for (int left = (cpus - 1) / 32; left > 0; left--)
		end = stpcpy(end, ",ffffffff");
	enter(writer, "/sys/class/infiniband/%s/device", config->name);
	put(writer, "numa_node", "-1");
	put(writer, "local_cpus", "%s", mask);
	put(writer, "local_cpulist", "0%s%.0d", cpus > 1 ? "-" : "", cpus - 1);
}

/* The codes for width and speed are single bits. */
static void describe_rate(struct writer *writer, const struct ibv_port_attr *attr)
{
	static const int lanes[] = { 1, 4, 8, 12, 2 };
	static const struct {
		int tenths; /* Of a Gb/s, on each lane. */
		const char *name;
	} speeds[] = { { 25, "SDR" },  { 50, "DDR" },  { 100, "QDR" }, { 100, "FDR10" },
		       { 140, "FDR" }, { 250, "EDR" }, { 500, "HDR" }, { 1000, "NDR" } };
	int width = lanes[__builtin_ctz(attr->active_width)];
	int speed = __builtin_ctz(attr->active_speed);
	int tenths = width * speeds[speed].tenths;

	put(writer, "rate", "%d%s Gb/sec (%dX %s)", tenths / 10, tenths % 10 ? ".5" : "", width,
	    speeds[speed].name);
}

static void describe_gid(struct writer *writer, const struct sv_port *port, int index, bool roce)
{
	const union ibv_gid *gid = &port->gids[index].gid;
	struct sv_attribute_text halves[2];
	char name[32];

	(void)snprintf(name, sizeof(name), "gids/%d", index);
	put(writer, name, "%s:%s", sv_guid_format(gid->global.subnet_prefix, &halves[0]),
	    sv_guid_format(gid->global.interface_id, &halves[1]));
	if (!port->gids[index].valid)
		return;
	(void)snprintf(name, sizeof(name), "gid_attrs/types/%d", index);
	put(writer, name, "%s", roce ? "RoCE v2" : "IB/RoCE v1");
	(void)snprintf(name, sizeof(name), "gid_attrs/ndevs/%d", index);
	put(writer, name, "%s", port->netdev);
}

static void describe_port(struct writer *writer, const struct sv_config *config,
			  const struct sv_port *port)
{
	const struct ibv_port_attr *attr = &config->port;
	bool roce = attr->link_layer == IBV_LINK_LAYER_ETHERNET;

	enter(writer, "/sys/class/infiniband/%s/ports/1", config->name);
	put(writer, "state", "%s", port->active ? "4: ACTIVE" : "1: DOWN");
	put(writer, "phys_state", "%s", port->active ? "5: LinkUp" : "3: Disabled");
	put(writer, "link_layer", "%s", roce ? "Ethernet" : "InfiniBand");
	put(writer, "cap_mask", "0x%08x", attr->port_cap_flags);
	put(writer, "lid", "0x%x", attr->lid);
	put(writer, "lid_mask_count", "%d", attr->lmc);
	put(writer, "sm_lid", "0x%x", attr->sm_lid);
	put(writer, "sm_sl", "%d", attr->sm_sl);
	put(writer, "pkeys/0", "0xffff");
	describe_rate(writer, attr);
	for (int i = 0; i < attr->gid_tbl_len; i++)
		describe_gid(writer, port, i, roce);
}

#define COUNTERS "/sys/class/infiniband/%s/ports/1/counters"
#define HW_COUNTERS "/sys/class/infiniband/%s/ports/1/hw_counters"

bool sv_view_has_counters_at(const struct sv_config *config, const char *path)
{
	struct writer standard;
	struct writer own;

	enter(&standard, COUNTERS, config->name);
	enter(&own, HW_COUNTERS, config->name);
	return sv_path_is_within(path, standard.directory) ||
	       sv_path_is_within(path, own.directory);
}

/* Faults of a physical link, which this port cannot have. No value is cached: hence `lifespan`. */
static void describe_fixed_counters(struct writer *writer, const struct sv_config *config)
{
	enter(writer, COUNTERS, config->name);
	put(writer, "symbol_error", "0");
	put(writer, "link_error_recovery", "0");
	put(writer, "local_link_integrity_errors", "0");
	put(writer, "port_rcv_remote_physical_errors", "0");
	enter(writer, HW_COUNTERS, config->name);
	put(writer, "lifespan", "0");
}

static void describe_counters(struct writer *writer, const struct sv_config *config,
			      const uint64_t *totals)
{
	const struct {
		const char *name;
		uint64_t value;
	} standard[] = {
		/* InfiniBand counts data in words of four bytes. */
		{ "port_xmit_data", totals[SV_COUNTER_SENT_BYTES] / 4 },
		{ "port_rcv_data", totals[SV_COUNTER_RECEIVED_BYTES] / 4 },
		{ "port_xmit_packets", totals[SV_COUNTER_SENT_PACKETS] },
		{ "port_rcv_packets", totals[SV_COUNTER_RECEIVED_PACKETS] },
		{ "port_xmit_discards", totals[SV_COUNTER_SEND_DISCARDS] },
		{ "port_rcv_errors", totals[SV_COUNTER_MALFORMED] + totals[SV_COUNTER_BAD_ICRC] },
		{ "port_rcv_constraint_errors", totals[SV_COUNTER_BAD_PKEY] },
	};

	describe_fixed_counters(writer, config);
	enter(writer, COUNTERS, config->name);
	for (size_t i = 0; i < SV_COUNT_OF(standard); i++)
		put(writer, standard[i].name, "%" PRIu64, standard[i].value);
	enter(writer, HW_COUNTERS, config->name);
	for (enum sv_counter counter = 0; counter < SV_COUNTER_COUNT; counter++)
		put(writer, sv_counter_name(counter), "%" PRIu64, totals[counter]);
}

static void describe_device_files(struct writer *writer, const struct sv_config *config)
{
	enter(writer, "/sys/class/infiniband_verbs");
	put(writer, "abi_version", "%d", UVERBS_ABI);
	put(writer, "uverbs0/ibdev", "%s", config->name);
	put(writer, "uverbs0/abi_version", "1");
	enter(writer, "/sys/class/misc/rdma_cm");
	put(writer, "abi_version", "%d", RDMA_CM_ABI);
	(void)fprintf(writer->stream, "%s%c%c", SV_VIEW_UVERBS, '\0', '\0');
	(void)fprintf(writer->stream, "%s%c%c", SV_VIEW_RDMA_CM, '\0', '\0');
}

static bool finish(struct sv_view *view, FILE *stream)
{
	bool failed = ferror(stream);

	if (fclose(stream) == 0 && !failed && view->files)
		return true;
	sv_view_free(view);
	return false;
}

bool sv_view_describe(struct sv_view *view, const struct sv_config *config,
		      const struct sv_port *port)
{
	*view = (struct sv_view){ 0 };

	struct writer writer = { .stream = open_memstream(&view->files, &view->size) };

	if (!writer.stream)
		return false;
	describe_identity(&writer, config, port);
	describe_locality(&writer, config);
	describe_port(&writer, config, port);
	describe_fixed_counters(&writer, config);
	describe_device_files(&writer, config);
	return finish(view, writer.stream);
}

bool sv_view_describe_counters(struct sv_view *view, const struct sv_config *config,
			       const uint64_t totals[SV_COUNTER_COUNT])
{
	*view = (struct sv_view){ 0 };

	struct writer writer = { .stream = open_memstream(&view->files, &view->size) };

	if (!writer.stream)
		return false;
	describe_counters(&writer, config, totals);
	return finish(view, writer.stream);
}

void sv_view_free(struct sv_view *view)
{
	free(view->files);
	*view = (struct sv_view){ 0 };
}
