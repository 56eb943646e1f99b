/* The process's one device. */
#ifndef SV_ABI_INSTANCE_H
#define SV_ABI_INSTANCE_H

#include "engine/engine.h"

/* Made on first use. NULL, with errno and an explanation, if the settings are wrong. */
struct sv_engine *sv_instance(void);
/* The same device as programs see it. The pointer never changes. */
struct ibv_device *sv_instance_device(void);

#endif
