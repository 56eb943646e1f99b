/* The descriptor of /dev/infiniband/rdma_cm, and the libc hooks that make it act as the kernel's.
 */
#ifndef SV_SHIM_RDMA_CM_H
#define SV_SHIM_RDMA_CM_H

/* Opens an event channel, honouring O_CLOEXEC and O_NONBLOCK. Returns -1 and sets errno on failure.
 */
int sv_shim_open_rdma_cm(int flags);

#endif
