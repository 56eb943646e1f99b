#include "verbs/query.h"

#include <endian.h>

#include "config/link_rate.h"

enum {
	PHYSICALLY_DISABLED = 3
};

static int copy_what_fits(struct sv_device *device, void *to, size_t room, const void *from,
			  size_t size)
{
	if (!to)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"the result's pointer is NULL");
	memset(to, 0, room);
	memcpy(to, from, SV_MIN(room, size));
	return 0;
}

static int check_port(struct sv_device *device, uint32_t port)
{
	if (port == SV_PORT_NUMBER)
		return 0;
	return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_PORT,
				"there is no port %u; the only port is 1", port);
}

int sv_query_device(struct sv_device *device, void *attr, size_t size)
{
	struct ibv_device_attr_ex all = device->config.device;

	all.orig_attr.node_guid = sv_port_node_guid(&device->port, &device->config);
	all.orig_attr.sys_image_guid = sv_port_system_guid(&device->port, &device->config);
	return copy_what_fits(device, attr, size, &all, sizeof(all));
}

int sv_query_port(struct sv_device *device, uint32_t port, void *attr, size_t size)
{
	struct ibv_port_attr all = device->config.port;
	uint64_t counters[SV_COUNTER_COUNT];
	int error = check_port(device, port);

	all.state = device->port.active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
	all.active_mtu = device->port.active_mtu;
	sv_process_count(device, counters);
	all.bad_pkey_cntr = (uint32_t)counters[SV_COUNTER_BAD_PKEY];
	all.qkey_viol_cntr = (uint32_t)counters[SV_COUNTER_BAD_QKEY];
	if (!device->port.active)
		all.phys_state = PHYSICALLY_DISABLED;
	return error ? error : copy_what_fits(device, attr, size, &all, sizeof(all));
}

int sv_query_port_speed(struct sv_device *device, uint32_t port, uint64_t *speed)
{
	const uint64_t tenths = sv_link_rate_of(&device->config.port).tenths;
	int error = check_port(device, port);

	return error ? error
		     : copy_what_fits(device, speed, sizeof(*speed), &tenths, sizeof(tenths));
}

static uint32_t gid_table_length(const struct sv_device *device)
{
	return SV_MIN((uint32_t)device->config.port.gid_tbl_len, SV_MAX_GIDS);
}

static struct ibv_gid_entry entry_at(const struct sv_device *device, uint32_t index)
{
	bool roce = sv_device_is_roce(device);

	if (!device->port.gids[index].valid)
		return (struct ibv_gid_entry){ 0 };
	return (struct ibv_gid_entry){
		.gid = device->port.gids[index].gid,
		.gid_index = index,
		.port_num = SV_PORT_NUMBER,
		.gid_type = sv_port_gid_type(&device->port, &device->config, index),
		.ndev_ifindex = roce ? device->port.ifindex : 0,
	};
}

int sv_peek_gid(struct sv_device *device, uint32_t port, uint32_t index,
		struct ibv_gid_entry *entry)
{
	int error = check_port(device, port);

	if (error)
		return error;
	if (index >= gid_table_length(device))
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"there is no GID index %d; the table has %u entries",
					(int)index, gid_table_length(device));
	*entry = entry_at(device, index);
	return 0;
}

int sv_query_gid(struct sv_device *device, uint32_t port, uint32_t index,
		 struct ibv_gid_entry *entry)
{
	int error = sv_peek_gid(device, port, index, entry);

	if (error || entry->port_num)
		return error;
	return sv_refuse(&device->log, SV_CAUSE_EMPTY_GID, "GID index %u is empty", index);
}

int sv_query_gid_table(struct sv_device *device, struct ibv_gid_entry *entries, size_t room,
		       size_t entry_size, size_t *count)
{
	*count = 0;
	for (uint32_t index = 0; index < gid_table_length(device); index++) {
		const struct ibv_gid_entry entry = entry_at(device, index);

		if (!entry.port_num)
			continue;
		if (*count == room || !entries)
			return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
						"the port has more GIDs than max_entries, %zu",
						room);
		copy_what_fits(device, (char *)entries + (*count)++ * entry_size, entry_size,
			       &entry, sizeof(entry));
	}
	return 0;
}

int sv_query_pkey(struct sv_device *device, uint32_t port, int index, __be16 *pkey)
{
	const __be16 value = htobe16(SV_DEFAULT_PKEY);
	int error = check_port(device, port);

	if (!error && index)
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"there is no P_Key index %d; the table has one entry",
					index);
	return error ? error : copy_what_fits(device, pkey, sizeof(*pkey), &value, sizeof(value));
}

int sv_find_pkey(struct sv_device *device, uint32_t port, __be16 pkey)
{
	int error = check_port(device, port);

	if (error || be16toh(pkey) == SV_DEFAULT_PKEY)
		return error;
	return sv_refuse(&device->log, SV_CAUSE_NOT_FOUND, "the only P_Key is 0xffff, not %#x",
			 be16toh(pkey));
}

/* As on Mellanox NICs, tv_nsec holds the whole count that completion timestamps show. */
int sv_query_clock(struct sv_device *device, struct ibv_values_ex *values)
{
	if (!values || (values->comp_mask & ~(uint32_t)IBV_VALUES_MASK_RAW_CLOCK))
		return sv_refuse_loudly(&device->log, SV_CAUSE_BAD_ARGUMENT,
					"comp_mask may have only IBV_VALUES_MASK_RAW_CLOCK");
	if (values->comp_mask)
		values->raw_clock = (struct timespec){ .tv_nsec = (long)sv_now() };
	return 0;
}
