/*
 * Makes the kernel look poorer than it is, by standing in for setsockopt(). The real limits belong
 * to the whole machine, so a test cannot change them.
 */
#ifndef TESTS_NET_OLD_KERNEL_H
#define TESTS_NET_OLD_KERNEL_H

#include <stdbool.h>

#define STOCK_BUFFER_LIMIT 212992

struct old_kernel {
	bool stock_buffers; /* rmem_max and wmem_max are as Linux ships them. */
	bool no_offloads;   /* There is neither UDP_SEGMENT nor UDP_GRO. */
	unsigned int calls_changed;
};

extern struct old_kernel old_kernel;

#endif
