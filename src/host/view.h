/*
 * The sysfs view: the files that Linux would show for the device, under /sys and /dev.
 *
 * They are kept in a directory of the runtime folder that is named by the hash of its contents, so
 * processes that see the same device share one, and a change of address leads to another.
 */
#ifndef SV_HOST_VIEW_H
#define SV_HOST_VIEW_H

#include "explain/counter.h"
#include "host/port.h"
#include "host/runtime_dir.h"

#define SV_VIEW_UVERBS "/dev/infiniband/uverbs0"
#define SV_VIEW_RDMA_CM "/dev/infiniband/rdma_cm"

/* A character device that anybody may open, which stands in for those two. */
#define SV_VIEW_DEVICE "/dev/null"

#define SV_VIEW_NAME_PREFIX "/view-"
#define SV_VIEW_ROOT_SIZE (SV_RUNTIME_DIR_SIZE + 32)

/* Pairs of strings: an absolute path, then the file's text, which is empty for a device. */
struct sv_view {
	char *files;
	size_t size;
};

/* False if memory ran out. */
bool sv_view_describe(struct sv_view *view, const struct sv_config *config,
		      const struct sv_port *port);
/* The files of counters/ and hw_counters/, which change and so are a view of their own. */
bool sv_view_describe_counters(struct sv_view *view, const struct sv_config *config,
			       const uint64_t totals[SV_COUNTER_COUNT]);
void sv_view_free(struct sv_view *view);

/* The text of a file, or NULL. */
const char *sv_view_find(const struct sv_view *view, const char *path);

/* Makes sure that `path`, if the view has it, is on disk under `root`. False if that fails. */
bool sv_view_publish(const struct sv_view *view, const char *path, char root[SV_VIEW_ROOT_SIZE]);

/* Writes anew the files at or below `path`, under the runtime folder's `name`, which is `root`. */
bool sv_view_rewrite(const struct sv_view *view, const char *name, const char *path,
		     char root[SV_VIEW_ROOT_SIZE]);

/* Whether `path` is, or is in, one of the two directories of counters. */
bool sv_view_has_counters_at(const struct sv_config *config, const char *path);

/* Whether `path` is `directory` or lies below it. Both are in normal form. */
bool sv_path_is_within(const char *path, const char *directory);

#endif
