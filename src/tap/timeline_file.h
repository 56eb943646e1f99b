/*
 * A file of trace-event JSON that any number of processes append to, and that is whole between any
 * two appends.
 *
 * Each event is a line, and each append writes over the closing brackets and then repeats them,
 * under a lock of the kernel's. Whoever finds them missing, because a writer was killed inside
 * write(), cuts the last line off. While a stopped process has the lock, the others keep their
 * events in memory.
 */
#ifndef SV_TAP_TIMELINE_FILE_H
#define SV_TAP_TIMELINE_FILE_H

#include <stdbool.h>
#include <stddef.h>

/* Beyond the first size only marks and failures are added, and beyond the second nothing. */
#define SV_TIMELINE_ROUTINE_LIMIT ((size_t)48 << 20)
#define SV_TIMELINE_LIMIT ((size_t)64 << 20)
#define SV_TIMELINE_LONGEST_LINE 2048

struct sv_timeline_file {
	int fd;	      /* -1 while nothing is recorded. */
	size_t size;  /* As last seen. */
	bool blocked; /* The lock's holder has stalled, so we no longer wait for it. */
	char *kept;
	size_t used;
};

/*
 * Joins the timeline in a file, or starts one. With `afresh`, earlier contents are discarded unless
 * somebody is still recording in it. Returns 0 or an errno: ESPIPE if it is no regular file.
 */
int sv_timeline_file_open(struct sv_timeline_file *file, const char *path, bool afresh);
/* Writes what was kept, if its turn comes within a second. */
void sv_timeline_file_flush(struct sv_timeline_file *file);
/* Writes nothing, so a forked child may close its copy. */
void sv_timeline_file_close(struct sv_timeline_file *file);

/* `lines` each begin with ",\n". Returns 0, or an errno after which the file is closed. */
int sv_timeline_file_append(struct sv_timeline_file *file, const char *lines, size_t size);

/* These two take a descriptor that is open for reading and writing. */
void sv_timeline_file_mend(int fd);
/* Whether a timeline has the file open, other than through `fd`. */
bool sv_timeline_file_is_in_use(int fd);

#endif
