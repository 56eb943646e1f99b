/*
 * The sysfs view's copy on disk, which gives its nodes descriptors and inodes.
 *
 * It is in a directory of the runtime folder that is named by the hash of the view, so processes
 * that see the same devices share one, and a change of address leads to another. A node is written
 * when it is first needed, and again if a cleaner of old files took it.
 */
#ifndef SV_HOST_VIEW_DISK_H
#define SV_HOST_VIEW_DISK_H

#include "host/runtime_dir.h"
#include "host/view.h"

#define SV_VIEW_DISK_PATH_SIZE (SV_RUNTIME_DIR_SIZE + 48 + SV_VIEW_PATH_SIZE)

/* How much must be on disk besides a directory itself. */
enum sv_view_extent {
	SV_EXTENT_NODE,
	SV_EXTENT_ENTRIES,
	SV_EXTENT_EVERYTHING,
};

/* Makes sure that a node is on disk, and says where. False if nothing can be written. */
bool sv_view_publish(const struct sv_view *view, const struct sv_node *node,
		     enum sv_view_extent extent, char on_disk[SV_VIEW_DISK_PATH_SIZE]);

/* The end of a path in some view's copy, which is the path that it stands for; or NULL. */
const char *sv_view_path_of_copy(const char *on_disk);
/* Whether such a path is in this view's copy. */
bool sv_view_has_copy_at(const struct sv_view *view, const char *on_disk);

#endif
