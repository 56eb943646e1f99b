/* The process's devices. */
#ifndef SV_ABI_INSTANCE_H
#define SV_ABI_INSTANCE_H

#include "engine/engine.h"

/*
 * The first device's first engine, for a call that names no device. All are made on first use.
 * NULL, with errno and an explanation, if the settings are wrong.
 */
struct sv_engine *sv_instance(void);
/* NULL until the first verb. */
const struct sv_process *sv_instance_if_made(void);
/* A device as programs see it, once there is an instance. The pointer never changes. */
struct ibv_device *sv_instance_device(unsigned int index);
/* The first engine of such a device. A pointer that is none stands for the first device. */
struct sv_engine *sv_instance_engine(const struct ibv_device *device);

#endif
