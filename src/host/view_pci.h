/* The made-up PCI function of each device in the sysfs view, and its ties to the host's netdev. */
#ifndef SV_HOST_VIEW_PCI_H
#define SV_HOST_VIEW_PCI_H

#include "host/port.h"
#include "host/view_writer.h"

#define SV_VIEW_PCI_ROOT "/sys/devices/pci" SV_VIEW_PCI_DOMAIN "00"

/* For printf, with a device's index: its PCI address, and the directory of its function. */
#define SV_VIEW_PCI_ADDRESS SV_VIEW_PCI_DOMAIN "00:%02x.0"
#define SV_VIEW_FUNCTION SV_VIEW_PCI_ROOT "/" SV_VIEW_PCI_ADDRESS

void sv_view_describe_bus(struct sv_view_writer *writer);
void sv_view_describe_function(struct sv_view_writer *writer, const struct sv_config *config);
/* `first` is the lowest index of the devices that are on the same netdev. */
void sv_view_describe_netdev(struct sv_view_writer *writer, const struct sv_config *config,
			     const struct sv_port *port, unsigned int first);

#endif
