#include "device/device.h"

#include <string.h>

#include "explain/journal.h"

void sv_device_init(struct sv_device *device, const struct sv_config *config, unsigned int index)
{
	memset(device, 0, sizeof(*device));
	device->config = *config;
	if (index)
		sv_config_for_device(&device->config, config, index);
	device->log.level = config->log_level;
	device->log.file = device->config.log_file;
	device->host_port = &device->port;
	/* So that a handle of one device is none of another's. */
	device->last_handle = index * (INT_MAX / SV_MAX_DEVICES);
	sv_journal_attach(&device->log);
	sv_arena_init(&device->arena);
	sv_list_init(&device->files);
	sv_list_init(&device->defunct_objects);
	sv_list_init(&device->defunct_contexts);
	sv_list_init(&device->closed_contexts);
}

void sv_device_announce(struct sv_device *device, enum ibv_event_type type)
{
	struct sv_event event = { .event.event_type = type };

	if (type != IBV_EVENT_DEVICE_FATAL)
		event.event.element.port_num = SV_PORT_NUMBER;
	sv_list_for_each(file, &device->files, struct sv_file, node)
		sv_event_queue_push(&file->events, event);
}
