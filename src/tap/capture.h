/*
 * A pcap file that any number of processes append to.
 *
 * A process that is killed inside write() can leave half a record. So appends take turns under a
 * lock of the kernel's, and the header's reserved field says where the whole records end: the next
 * to take the lock cuts off what lies beyond. While a stopped process has the lock, the others
 * keep their records in memory.
 */
#ifndef SV_TAP_CAPTURE_H
#define SV_TAP_CAPTURE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "explain/log.h"
#include "packet/frame.h"
#include "packet/slot.h"

struct sv_capture {
	int fd;	     /* -1 while nothing is captured. */
	uint64_t id; /* The same for all who capture to this file; 0 while nothing is captured. */
	pid_t owner;
	const char *path;
	const struct sv_log *log;
	bool regular;
	bool blocked; /* The lock's holder has stalled, so we no longer wait for it. */
	uint8_t *records;
	size_t used; /* Between calls, only what was kept while blocked. */
	size_t room;
	uint64_t left_out;
	/* By row, the last sender that was found: its packets may arrive after it has ended. */
	uint64_t senders[UINT8_MAX + 1];
};

/*
 * Joins the capture in a file, or starts one. With `afresh`, earlier contents are discarded unless
 * somebody is still capturing to it. Returns 0 or an errno. A full disk is not an error: like any
 * later failure to write, it stops the capture, with one message among all its processes.
 */
int sv_capture_open(struct sv_capture *capture, const char *path, const struct sv_log *log,
		    bool afresh);
/* Writes what was kept, if it can at once. A forked child may close its copy, and writes nothing.
 */
void sv_capture_close(struct sv_capture *capture);

/* Declares to the file's other processes that this one captures all that it sends from here. */
void sv_capture_declare_sender(struct sv_capture *capture, const union ibv_gid *gid, uint16_t slot);
bool sv_capture_has_sender(struct sv_capture *capture, const union ibv_gid *gid, uint16_t slot);

/* Writes a packet, or each packet of a burst. */
void sv_capture_add(struct sv_capture *capture, const struct sv_route *route, uint32_t src_qp,
		    const struct sv_packet *packet, const uint8_t *payload);

/* Cuts half a record off a capture file that is open for reading and writing. */
void sv_capture_mend(int fd);
/* Whether a capture has the file open, other than through `fd`. */
bool sv_capture_is_in_use(int fd);

#endif
