#include "shim/rdma_cm.h"

#include <errno.h>

int sv_shim_open_rdma_cm(int flags)
{
	(void)flags;
	errno = ENODEV;
	return -1;
}
