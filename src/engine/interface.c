#include "engine/interface.h"

#include <linux/rtnetlink.h>
#include <string.h>

#include "base/descriptor.h"
#include "engine/outage.h"
#include "packet/route.h"

#define MAX_NOTICES_AT_ONCE 256

static bool same_gids(const struct sv_port *a, const struct sv_port *b)
{
	for (unsigned int i = 0; i < SV_MAX_GIDS; i++)
		if (a->gids[i].valid != b->gids[i].valid ||
		    (a->gids[i].valid && !sv_gid_equal(&a->gids[i].gid, &b->gids[i].gid)))
			return false;
	return true;
}

/* The sockets belong to the interface that the port began with; a namesake cannot replace it. */
static void read_port(struct sv_device *device, const struct sv_port *before)
{
	struct sv_reason reason;

	if (sv_port_read(&device->port, &device->config, &reason) &&
	    (device->config.has_addr || device->port.ifindex == before->ifindex))
		return;
	device->port = *before;
	device->port.active = false;
	memset(device->port.gids, 0, sizeof(device->port.gids));
}

static void refresh(struct sv_device *device)
{
	const struct sv_port before = device->port;
	const struct sv_port *port = &device->port;

	read_port(device, &before);
	device->port.active &= !device->port_cut;
	if (port->active != before.active) {
		sv_outage_publish(device);
		sv_log(&device->log, port->active ? SV_LOG_INFO : SV_LOG_WARN,
		       "the port is %s, as %s is", port->active ? "up" : "down", port->netdev);
		sv_device_announce(device,
				   port->active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
	}
	if (!same_gids(port, &before)) {
		sv_log(&device->log, SV_LOG_INFO, "the GIDs changed with the addresses of %s",
		       port->netdev);
		sv_device_announce(device, IBV_EVENT_GID_CHANGE);
	}
}

/* Notices can be lost, so they only prompt a fresh reading. */
static void take_notices(struct sv_watch *watch)
{
	struct sv_interface *interface = sv_container_of(watch, struct sv_interface, notices);
	char ignored;

	for (int i = 0; i < MAX_NOTICES_AT_ONCE; i++)
		if (sv_fd_receive(watch->fd, &ignored, sizeof(ignored)) < 0 && errno != ENOBUFS)
			break;
	refresh(interface->device);
}

static int subscribe(void)
{
	const struct sockaddr_nl address = {
		.nl_family = AF_NETLINK,
		.nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR,
	};
	int fd = sv_fd_own(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));

	if (fd >= 0 && bind(fd, (const struct sockaddr *)&address, sizeof(address)))
		sv_fd_close(&fd);
	return fd;
}

void sv_interface_follow(struct sv_interface *interface, struct sv_device *device,
			 struct sv_watcher *watcher)
{
	interface->device = device;
	interface->notices = (struct sv_watch){ .fd = subscribe(), .ready = take_notices };

	int error =
		interface->notices.fd < 0 ? errno : sv_watcher_add(watcher, &interface->notices);

	if (error)
		sv_log(&device->log, SV_LOG_INFO, "changes to %s will go unnoticed: netlink: %s",
		       device->port.netdev, strerror(error));
	else
		refresh(device);
}
