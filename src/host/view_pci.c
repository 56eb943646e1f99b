#include "host/view_pci.h"

#include <endian.h>
#include <linux/pci_regs.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DRIVER "/sys/bus/pci/drivers/" SV_VIEW_DRIVER
#define BUS SV_VIEW_PCI_DOMAIN "00"

enum {
	MELLANOX_OUI = 0x0002c9,
	MELLANOX_PCI_VENDOR = 0x15b3,
	CLASS_ETHERNET = 0x0200,
	CLASS_INFINIBAND = 0x0207,
	RESOURCE_COUNT = 7, /* Six BARs and the ROM. */
};

struct pci_ids {
	uint16_t vendor;
	uint16_t device;
	uint16_t class;
	uint8_t revision;
};

/* Most drivers give their PCI vendor as the verbs' vendor_id. Mellanox's give an OUI. */
static struct pci_ids ids_of(const struct sv_config *config)
{
	const struct ibv_device_attr *attr = &config->device.orig_attr;
	bool roce = config->port.link_layer == IBV_LINK_LAYER_ETHERNET;

	return (struct pci_ids){
		.vendor = attr->vendor_id == MELLANOX_OUI ? MELLANOX_PCI_VENDOR
							  : (uint16_t)attr->vendor_id,
		.device = (uint16_t)attr->vendor_part_id,
		.class = roce ? CLASS_ETHERNET : CLASS_INFINIBAND,
		.revision = (uint8_t)attr->hw_ver,
	};
}

void sv_view_describe_bus(struct sv_view_writer *writer)
{
	sv_view_enter(writer, SV_VIEW_PCI_ROOT);
	sv_view_claim(writer);
	sv_view_add(writer, SV_NODE_FILE, "uevent", NULL, 0);
	sv_view_enter(writer, SV_VIEW_PCI_ROOT "/pci_bus/" BUS);
	sv_view_link(writer, "device", SV_VIEW_PCI_ROOT);
	sv_view_link(writer, "subsystem", "/sys/class/pci_bus");
	sv_view_enter(writer, "/sys/class/pci_bus");
	sv_view_link(writer, BUS, SV_VIEW_PCI_ROOT "/pci_bus/" BUS);
	sv_view_enter(writer, DRIVER);
	sv_view_claim(writer);
}

/* The header of configuration space, which is all that Linux shows an ordinary user. */
static void describe_configuration(struct sv_view_writer *writer, const struct pci_ids *ids)
{
	const uint16_t header[PCI_STD_HEADER_SIZEOF / 2] = {
		[PCI_VENDOR_ID / 2] = htole16(ids->vendor),
		[PCI_DEVICE_ID / 2] = htole16(ids->device),
		[PCI_COMMAND / 2] = htole16(PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER),
		[PCI_REVISION_ID / 2] = htole16(ids->revision),
		[PCI_CLASS_DEVICE / 2] = htole16(ids->class),
		[PCI_SUBSYSTEM_VENDOR_ID / 2] = htole16(ids->vendor),
	};

	sv_view_add(writer, SV_NODE_FILE, "config", header, sizeof(header));
}

static void describe_ids(struct sv_view_writer *writer, const struct pci_ids *ids,
			 const char *address)
{
	char alias[64];

	(void)snprintf(alias, sizeof(alias), "pci:v%08Xd%08Xsv%08Xsd00000000bc%02Xsc%02Xi00",
		       ids->vendor, ids->device, ids->vendor, ids->class >> 8, ids->class & 0xff);
	sv_view_put(writer, "vendor", "0x%04x", ids->vendor);
	sv_view_put(writer, "device", "0x%04x", ids->device);
	sv_view_put(writer, "subsystem_vendor", "0x%04x", ids->vendor);
	sv_view_put(writer, "subsystem_device", "0x0000");
	sv_view_put(writer, "class", "0x%04x00", ids->class);
	sv_view_put(writer, "revision", "0x%02x", ids->revision);
	sv_view_put(writer, "modalias", "%s", alias);
	sv_view_put(writer, "uevent",
		    "DRIVER=" SV_VIEW_DRIVER "\nPCI_CLASS=%X00\nPCI_ID=%04X:%04X\n"
		    "PCI_SUBSYS_ID=%04X:0000\nPCI_SLOT_NAME=%s\nMODALIAS=%s",
		    ids->class, ids->vendor, ids->device, ids->vendor, address, alias);
	describe_configuration(writer, ids);
}

/* The link is faster than the fastest port, so that no program takes it for the bottleneck. */
static void describe_resources(struct sv_view_writer *writer)
{
	static const char unused[] = "0x0000000000000000 0x0000000000000000 0x0000000000000000\n";
	char resources[RESOURCE_COUNT * sizeof(unused)];
	char *end = resources;

	for (int i = 0; i < RESOURCE_COUNT; i++)
		end = stpcpy(end, unused);
	sv_view_add(writer, SV_NODE_FILE, "resource", resources, (size_t)(end - resources));
	sv_view_put(writer, "irq", "0");
	sv_view_put(writer, "enable", "1");
	sv_view_put(writer, "max_link_speed", "32.0 GT/s PCIe");
	sv_view_put(writer, "current_link_speed", "32.0 GT/s PCIe");
	sv_view_put(writer, "max_link_width", "16");
	sv_view_put(writer, "current_link_width", "16");
}

/* The device is as near to one processor as to any other. */
static void describe_locality(struct sv_view_writer *writer)
{
	int cpus = (int)SV_MIN(sysconf(_SC_NPROCESSORS_CONF), CPU_SETSIZE);
	char mask[CPU_SETSIZE / 32 * sizeof(",ffffffff")];

	cpus = SV_MAX(cpus, 1);

	char *end = mask + snprintf(mask, sizeof(mask), "%x", UINT32_MAX >> (-cpus & 31));

	for (int left = (cpus - 1) / 32; left > 0; left--)
		end = stpcpy(end, ",ffffffff");
	sv_view_put(writer, "numa_node", "-1");
	sv_view_put(writer, "local_cpus", "%s", mask);
	sv_view_put(writer, "local_cpulist", "0%s%.0d", cpus > 1 ? "-" : "", cpus - 1);
}

void sv_view_describe_function(struct sv_view_writer *writer, const struct sv_config *config)
{
	const struct pci_ids ids = ids_of(config);
	char address[24];

	(void)snprintf(address, sizeof(address), SV_VIEW_PCI_ADDRESS, config->index);
	sv_view_enter(writer, SV_VIEW_FUNCTION, config->index);
	describe_ids(writer, &ids, address);
	describe_resources(writer);
	describe_locality(writer);
	sv_view_link(writer, "driver", DRIVER);
	sv_view_link(writer, "subsystem", "/sys/bus/pci");
	sv_view_enter(writer, "/sys/bus/pci/devices");
	sv_view_link(writer, address, SV_VIEW_FUNCTION, config->index);
	sv_view_enter(writer, DRIVER);
	sv_view_link(writer, address, SV_VIEW_FUNCTION, config->index);
}

/* The real path of /sys/class/net/IF and then `suffix`, if the host has it. */
static bool find_on_host(const char *netdev, const char *suffix, char real[SV_VIEW_PATH_SIZE])
{
	char path[64];

	(void)snprintf(path, sizeof(path), "/sys/class/net/%s%s", netdev, suffix);

	char *found = realpath(path, NULL);
	bool fits = found && snprintf(real, SV_VIEW_PATH_SIZE, "%s", found) < SV_VIEW_PATH_SIZE;

	free(found);
	return fits;
}

/* What changes is left to the host's own files, of which `on_host` is the directory, or NULL. */
static void describe_netdev_of_function(struct sv_view_writer *writer, unsigned int index,
					const struct sv_port *port, const char *on_host)
{
	static const char *const live[] = { "address",	 "addr_len", "carrier",	   "flags", "mtu",
					    "operstate", "speed",    "statistics", "type" };
	char target[2 * SV_VIEW_PATH_SIZE];

	sv_view_enter(writer, SV_VIEW_FUNCTION "/net/%s", index, port->netdev);
	sv_view_put(writer, "ifindex", "%u", port->ifindex);
	sv_view_put(writer, "dev_id", "0x0");
	sv_view_put(writer, "dev_port", "0");
	sv_view_put(writer, "uevent", "INTERFACE=%s\nIFINDEX=%u", port->netdev, port->ifindex);
	sv_view_link(writer, "device", SV_VIEW_FUNCTION, index);
	sv_view_link(writer, "subsystem", "/sys/class/net");
	/* These links are absolute, so that they also lead out of the copy on disk. */
	for (size_t i = 0; on_host && i < SV_COUNT_OF(live); i++) {
		(void)snprintf(target, sizeof(target), "%s/%s", on_host, live[i]);
		sv_view_add(writer, SV_NODE_LINK, live[i], target, strlen(target));
	}
}

/* A netdev that is a real NIC's keeps its `device`, and that gains a directory of links. */
static void lead_back_from_parent(struct sv_view_writer *writer, const struct sv_config *config,
				  const char *parent)
{
	sv_view_enter(writer, "%s/infiniband", parent);
	sv_view_claim(writer);
	sv_view_link(writer, config->name, SV_VIEW_FUNCTION "/infiniband/%s", config->index,
		     config->name);
}

/* A netdev has one `device`, and programs expect to find one RDMA device listed in a function. */
static void lead_back_from_sibling(struct sv_view_writer *writer, const struct sv_config *config,
				   unsigned int first)
{
	char target[SV_VIEW_PATH_SIZE];

	(void)snprintf(target, sizeof(target), "../../" SV_VIEW_PCI_ADDRESS "/infiniband/%s",
		       config->index, config->name);
	sv_view_enter(writer, SV_VIEW_FUNCTION "/infiniband", first);
	sv_view_add(writer, SV_NODE_UNLISTED_LINK, config->name, target, strlen(target));
}

void sv_view_describe_netdev(struct sv_view_writer *writer, const struct sv_config *config,
			     const struct sv_port *port, unsigned int first)
{
	char netdev[SV_VIEW_PATH_SIZE];
	char parent[SV_VIEW_PATH_SIZE];
	/* A new network namespace keeps the old one's /sys until that is mounted again. */
	bool is_on_host = find_on_host(port->netdev, "", netdev);

	describe_netdev_of_function(writer, config->index, port, is_on_host ? netdev : NULL);
	if (find_on_host(port->netdev, "/device", parent)) {
		lead_back_from_parent(writer, config, parent);
	} else if (first != config->index) {
		lead_back_from_sibling(writer, config, first);
	} else if (is_on_host) {
		sv_view_enter(writer, "%s", netdev);
		sv_view_link(writer, "device", SV_VIEW_FUNCTION, first);
	} else {
		sv_view_enter(writer, "/sys/class/net");
		sv_view_link(writer, port->netdev, SV_VIEW_FUNCTION "/net/%s", first, port->netdev);
	}
}
