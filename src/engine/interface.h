/* Keeps the port in step with its network interface, and reports each change as an event. */
#ifndef SV_ENGINE_INTERFACE_H
#define SV_ENGINE_INTERFACE_H

#include "device/device.h"
#include "link/watch.h"

struct sv_interface {
	struct sv_watch notices; /* A netlink socket. */
	struct sv_device *device;
};

/* Where netlink is forbidden, the port stays as it was. End it by closing `notices`. */
void sv_interface_follow(struct sv_interface *interface, struct sv_device *device,
			 struct sv_watcher *watcher);

#endif
