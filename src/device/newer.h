/* Constants that the headers of older rdma-core releases lack. The values are ABI. */
#ifndef SV_DEVICE_NEWER_H
#define SV_DEVICE_NEWER_H

enum {
	SV_WR_FLUSH = 14,
	SV_WR_ATOMIC_WRITE = 15,
	SV_WC_FLUSH = 8,
	SV_WC_ATOMIC_WRITE = 9,
	SV_QP_EX_WITH_FLUSH = 1 << 11,
	SV_QP_EX_WITH_ATOMIC_WRITE = 1 << 12,
	SV_ACCESS_FLUSH_GLOBAL = 1 << 8,
	SV_ACCESS_FLUSH_PERSISTENT = 1 << 9,
	SV_FLUSH_GLOBAL = 1 << 0,
	SV_FLUSH_PERSISTENT = 1 << 1,
	SV_FLUSH_RANGE = 0,
	SV_FLUSH_REGION = 1,
};

#endif
