#include "config/devices.h"

#include <endian.h>
#include <stdio.h>
#include <string.h>

#include "config/number.h"
#include "packet/route.h"

typedef bool key_reader(struct sv_identity *identity, const char *value, struct sv_reason *reason);

static bool read_netdev(struct sv_identity *identity, const char *value, struct sv_reason *reason)
{
	if (strlen(value) >= sizeof(identity->netdev))
		return sv_misconfigured(
			reason, "there is no interface '%.40s': names have at most %d bytes", value,
			IF_NAMESIZE - 1);
	memcpy(identity->netdev, value, strlen(value) + 1);
	return true;
}

static bool is_unspecified(const union ibv_gid *gid)
{
	static const union ibv_gid zero;

	return sv_gid_equal(gid, &zero) ||
	       (sv_gid_is_ipv4(gid) && memcmp(&gid->raw[12], zero.raw, 4) == 0);
}

static bool read_addr(struct sv_identity *identity, const char *value, struct sv_reason *reason)
{
	union ibv_gid gid;

	if (!sv_gid_from_text(&gid, value))
		return sv_misconfigured(reason, "'%.60s' is not an IPv4 or IPv6 address", value);
	if (is_unspecified(&gid) || sv_gid_is_multicast(&gid))
		return sv_misconfigured(
			reason, "%s is not the address of one host; `ip address` lists this host's",
			value);
	identity->addr = gid;
	identity->has_addr = true;
	return true;
}

/* The name becomes a directory of the sysfs view, and an item of lists such as UCX_NET_DEVICES. */
static bool read_name(struct sv_identity *identity, const char *value, struct sv_reason *reason)
{
	size_t length = strspn(value, "abcdefghijklmnopqrstuvwxyz"
				      "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");

	if (value[length] || length >= sizeof(identity->name) || value[0] == '.')
		return sv_misconfigured(
			reason,
			"'%.70s' is not a device name: use up to %zu letters, digits, '_', '-' "
			"and, after the first, '.'",
			value, sizeof(identity->name) - 1);
	memcpy(identity->name, value, length + 1);
	return true;
}

static const struct {
	const char *name;
	key_reader *read;
} keys[] = { { "name", read_name }, { "netdev", read_netdev }, { "addr", read_addr } };

static struct sv_identity identity_of(const struct sv_config *config)
{
	struct sv_identity identity = { .has_addr = config->has_addr, .addr = config->addr };

	memcpy(identity.name, config->name, sizeof(identity.name));
	memcpy(identity.netdev, config->netdev, sizeof(identity.netdev));
	return identity;
}

static void adopt(struct sv_config *config, const struct sv_identity *identity)
{
	memcpy(config->name, identity->name, sizeof(config->name));
	memcpy(config->netdev, identity->netdev, sizeof(config->netdev));
	config->has_addr = identity->has_addr;
	config->addr = identity->addr;
}

static bool apply_key(struct sv_config *config, key_reader *read, const char *value,
		      struct sv_reason *reason)
{
	struct sv_identity identity = identity_of(config);

	if (!read(&identity, value, reason))
		return false;
	adopt(config, &identity);
	return true;
}

bool sv_devices_apply_name(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	return apply_key(config, read_name, value, reason);
}

bool sv_devices_apply_netdev(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	return apply_key(config, read_netdev, value, reason);
}

bool sv_devices_apply_addr(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	return apply_key(config, read_addr, value, reason);
}

/* `seen` has a bit for each key that this device has had. */
static bool read_pair(struct sv_identity *identity, char *pair, unsigned int *seen,
		      struct sv_reason *reason)
{
	char *value = pair;
	const char *key = strsep(&value, "=");

	for (size_t i = 0; i < SV_COUNT_OF(keys); i++) {
		if (strcasecmp(key, keys[i].name) != 0)
			continue;
		if (!value || !*value)
			return sv_misconfigured(reason, "the key %s needs a value after '='", key);
		if (*seen & 1U << i)
			return sv_misconfigured(
				reason, "one device has %s twice; give --device for each device",
				key);
		*seen |= 1U << i;
		return keys[i].read(identity, value, reason);
	}
	return sv_misconfigured(reason, "'%.40s' is not a key; the keys are name, netdev and addr",
				key);
}

static bool read_item(struct sv_identity *identity, const char *text, size_t length,
		      struct sv_reason *reason)
{
	char item[256] = "";
	unsigned int seen = 0;
	char *rest;

	if (length >= sizeof(item))
		return sv_misconfigured(reason, "'%.40s...' is too long for one device", text);
	memcpy(item, text, length);
	for (char *pair = strtok_r(item, ", ", &rest); pair; pair = strtok_r(NULL, ", ", &rest))
		if (!read_pair(identity, pair, &seen, reason))
			return false;
	return true;
}

bool sv_devices_apply_list(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	for (size_t length; *(value += strspn(value, "; ")); value += length) {
		length = strcspn(value, ";");
		if (config->described_count == SV_MAX_DEVICES)
			return sv_misconfigured(reason, "too many devices; there can be up to %d",
						SV_MAX_DEVICES);
		if (!read_item(&config->identities[config->described_count++], value, length,
			       reason))
			return false;
	}
	config->device_count = SV_MAX(config->described_count, 1);
	return true;
}

bool sv_devices_apply_count(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	uint64_t count = 0;
	const char *rest = sv_read_number(value, &count);

	if (!rest || *rest || count < 1 || count > SV_MAX_DEVICES)
		return sv_misconfigured(reason, "'%.40s' is not a number of devices from 1 to %d",
					value, SV_MAX_DEVICES);
	if (count < config->described_count)
		return sv_misconfigured(reason,
					"%.40s is fewer than the %u that --device describes", value,
					config->described_count);
	config->device_count = (unsigned int)count;
	return true;
}

union ibv_gid sv_loopback_of_device(unsigned int index)
{
	const union ibv_gid first = { .raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };
	/* Far from the addresses that people choose, which are all the first device's. */
	const union ibv_gid further = {
		.raw = { [10] = 0xff, 0xff, 127, 115, 118, (uint8_t)index }
	};

	return index ? further : first;
}

unsigned int sv_device_of_loopback(const union ibv_gid *gid)
{
	unsigned int index = gid->raw[sizeof(gid->raw) - 1];
	const union ibv_gid loopback = sv_loopback_of_device(index);

	return index < SV_MAX_DEVICES && sv_gid_equal(gid, &loopback) ? index : 0;
}

/* Counts on from the number that ends the first name: mlx5_0 leads to mlx5_1, and nic to nic1. */
static bool derive_name(struct sv_identity *identity, const char *first, unsigned int index,
			struct sv_reason *reason)
{
	enum {
		MAX_DIGITS = 9
	};
	int length = (int)strlen(first);
	int stem = length;
	char name[2 * IBV_SYSFS_NAME_MAX];

	while (stem > 0 && length - stem < MAX_DIGITS && isdigit((unsigned char)first[stem - 1]))
		stem--;
	(void)snprintf(name, sizeof(name), "%.*s%0*lu", stem, first, length - stem,
		       strtoul(first + stem, NULL, 10) + index);
	return read_name(identity, index ? name : first, reason);
}

static bool is_placed(const struct sv_identity *identity)
{
	return identity->netdev[0] || identity->has_addr;
}

static bool are_distinct(const struct sv_identity *a, const struct sv_identity *b,
			 struct sv_reason *reason)
{
	struct sv_gid_text text;

	if (strcmp(a->name, b->name) == 0)
		return sv_misconfigured(reason, "two devices have the name %s", a->name);
	if (a->has_addr && b->has_addr && sv_gid_equal(&a->addr, &b->addr))
		return sv_misconfigured(reason, "%s and %s both have the address %s", a->name,
					b->name, sv_gid_text(&a->addr, &text));
	if (!a->has_addr && !b->has_addr && a->netdev[0] && strcmp(a->netdev, b->netdev) == 0)
		return sv_misconfigured(
			reason,
			"%s and %s both have the addresses of %s; give each its own addr=", a->name,
			b->name, a->netdev);
	return true;
}

/* A device that was given no place joins the network on lo, so that it reaches the others. */
static void place_on_loopback(struct sv_config *config)
{
	struct sv_identity *identities = config->identities;
	bool any_placed = false;

	for (unsigned int i = 0; i < config->device_count; i++)
		any_placed |= is_placed(&identities[i]);
	config->network = any_placed || config->no_shm;
	/* With --no-shm alone, the first device has all of lo. */
	for (unsigned int i = any_placed ? 0 : 1; config->network && i < config->device_count;
	     i++) {
		if (is_placed(&identities[i]))
			continue;
		identities[i].has_addr = true;
		identities[i].addr = sv_loopback_of_device(i);
	}
}

bool sv_devices_settle(struct sv_config *config, struct sv_reason *reason)
{
	struct sv_identity *identities = config->identities;

	/* --netdev and --addr are about the first device, unless its --device says where it is. */
	if (!is_placed(&identities[0])) {
		memcpy(identities[0].netdev, config->netdev, sizeof(config->netdev));
		identities[0].has_addr = config->has_addr;
		identities[0].addr = config->addr;
	}
	place_on_loopback(config);
	for (unsigned int i = 0; i < config->device_count; i++) {
		if (!identities[i].name[0] && !derive_name(&identities[i], config->name, i, reason))
			return false;
		for (unsigned int earlier = 0; earlier < i; earlier++)
			if (!are_distinct(&identities[earlier], &identities[i], reason))
				return false;
	}
	adopt(config, &identities[0]);
	return true;
}

/* A GUID from --like or --set counts up, as those of a NIC's functions do. */
void sv_config_for_device(struct sv_config *config, const struct sv_config *any, unsigned int index)
{
	if (config != any)
		*config = *any;

	__be64 *guid = &config->device.orig_attr.node_guid;

	if (*guid)
		*guid = htobe64(be64toh(*guid) - config->index + index);
	config->index = index;
	adopt(config, &config->identities[index]);
}
