/*
 * The libc calls that list a directory, made to see the sysfs view.
 *
 * A directory of the host's stays the host's, with its own descriptor. The entries that the view
 * adds to it, as to /sys/bus/pci/devices, follow its last one.
 */
#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "shim/next.h"
#include "shim/redirect.h"

static_assert(sizeof(struct dirent) == sizeof(struct dirent64), "each hook serves both names");
static_assert(sizeof(glob_t) == sizeof(glob64_t), "one hook serves both names");

/* Streams with added entries that may be open at once. Any more show only the host's. */
#define MAX_STREAMS 64

/* Whoever may use the stream may use its slot. No lock is needed, so none can be held at a fork. */
static struct stream {
	_Atomic(DIR *) directory;
	struct dirent *added;
	size_t count;
	size_t next;
} streams[MAX_STREAMS];

SV_DECLARE_NEXT(opendir);
SV_DECLARE_NEXT(fdopendir);
SV_DECLARE_NEXT(readdir);
SV_DECLARE_NEXT(readdir64);
SV_DECLARE_NEXT(rewinddir);
SV_DECLARE_NEXT(closedir);
SV_DECLARE_NEXT(scandir);
SV_DECLARE_NEXT(glob);

static struct stream *stream_of(const DIR *directory)
{
	for (struct stream *stream = streams; stream < streams + MAX_STREAMS; stream++)
		if (stream->directory == directory)
			return stream;
	return NULL;
}

static struct stream *claim_stream(DIR *directory)
{
	for (struct stream *stream = streams; stream < streams + MAX_STREAMS; stream++) {
		DIR *vacant = NULL;

		if (atomic_compare_exchange_strong(&stream->directory, &vacant, directory))
			return stream;
	}
	return NULL;
}

static void add_entry(struct stream *stream, const struct sv_node *node)
{
	struct dirent *added = reallocarray(stream->added, stream->count + 1, sizeof(*added));

	if (!added)
		return;
	stream->added = added;
	added += stream->count++;
	*added = (struct dirent){
		.d_ino = sv_hash(node->path, strlen(node->path)) | 1,
		.d_reclen = sizeof(*added),
		.d_type = sv_node_is_link(node) ? DT_LNK : DT_DIR,
	};
	(void)snprintf(added->d_name, sizeof(added->d_name), "%s", basename(node->path));
}

static SV_COLD DIR *extend(DIR *directory)
{
	struct sv_lookup lookup;
	struct stat status;

	if (!directory || !sv_lookup_begin_listing(&lookup, dirfd(directory)))
		return directory;

	struct sv_view_listing listing = { .directory = lookup.walk.path };
	struct stream *stream = claim_stream(directory);

	while (stream && sv_view_list(&lookup.view, &listing)) {
		const struct sv_node node = sv_view_find(&lookup.view, listing.path);

		if (lstat(listing.path, &status) == 0)
			continue;
		add_entry(stream, &node);
		sv_lookup_watch_relative_paths();
	}
	sv_lookup_end(&lookup);
	return directory;
}

SV_EXPORT DIR *opendir(const char *path)
{
	struct sv_redirection to;

	if (!sv_redirect(&to, AT_FDCWD, path, SV_USE_LISTING))
		return NULL;

	DIR *directory = SV_NEXT(opendir)(to.path);

	return directory && sv_lookup_may_list(to.path) ? extend(directory) : directory;
}

SV_EXPORT DIR *fdopendir(int fd)
{
	return extend(SV_NEXT(fdopendir)(fd));
}

static void *next_added(const DIR *directory)
{
	struct stream *stream = stream_of(directory);

	return stream && stream->next < stream->count ? &stream->added[stream->next++] : NULL;
}

SV_EXPORT struct dirent *readdir(DIR *directory)
{
	struct dirent *entry = SV_NEXT(readdir)(directory);

	return entry ? entry : next_added(directory);
}

SV_EXPORT struct dirent64 *readdir64(DIR *directory)
{
	struct dirent64 *entry = SV_NEXT(readdir64)(directory);

	return entry ? entry : next_added(directory);
}

SV_EXPORT void rewinddir(DIR *directory)
{
	struct stream *stream = stream_of(directory);

	if (stream)
		stream->next = 0;
	SV_NEXT(rewinddir)(directory);
}

static int close_stream(DIR *directory)
{
	struct stream *stream = stream_of(directory);

	if (stream) {
		free(stream->added);
		stream->added = NULL;
		stream->count = stream->next = 0;
		stream->directory = NULL;
	}
	return SV_NEXT(closedir)(directory);
}

SV_EXPORT int closedir(DIR *directory)
{
	return close_stream(directory);
}

typedef int entry_filter(const struct dirent *);
typedef int entry_order(const struct dirent **, const struct dirent **);

static int compare_entries(const void *a, const void *b, void *order)
{
	return (*(entry_order **)order)((const struct dirent **)a, (const struct dirent **)b);
}

/* Returns the new count. */
static int append_copy(struct dirent ***list, int count, const struct dirent *entry)
{
	struct dirent **longer = reallocarray(*list, (size_t)count + 1, sizeof(struct dirent *));

	if (!longer)
		return count;
	*list = longer;
	longer[count] = malloc(sizeof(*entry));
	if (longer[count])
		*longer[count++] = *entry;
	return count;
}

/* libc's own scandir() calls none of the hooks above. */
SV_EXPORT int scandir(const char *path, struct dirent ***list, entry_filter *filter,
		      entry_order *order)
{
	struct sv_redirection to;

	if (!sv_redirect(&to, AT_FDCWD, path, SV_USE_LISTING))
		return -1;

	int found = SV_NEXT(scandir)(to.path, list, filter, order);
	int count = found;
	DIR *directory = found >= 0 && sv_lookup_may_list(to.path)
				 ? extend(SV_NEXT(opendir)(to.path))
				 : NULL;

	if (!directory)
		return found;
	for (const struct dirent *entry; (entry = next_added(directory));)
		if (!filter || filter(entry))
			count = append_copy(list, count, entry);
	close_stream(directory);
	if (order && count > found)
		qsort_r(*list, (size_t)count, sizeof(struct dirent *), compare_entries, &order);
	return count;
}

SV_EXPORT int scandir64(const char *path, struct dirent64 ***list,
			int (*filter)(const struct dirent64 *),
			int (*order)(const struct dirent64 **, const struct dirent64 **))
{
	return scandir(path, (struct dirent ***)list, (entry_filter *)filter, (entry_order *)order);
}

static void *open_for_glob(const char *path)
{
	return opendir(path);
}

static struct dirent *read_for_glob(void *directory)
{
	return readdir(directory);
}

static void close_for_glob(void *directory)
{
	close_stream(directory);
}

/* Nor does its glob(), unless it is handed them. */
SV_EXPORT int glob(const char *pattern, int flags, int (*on_error)(const char *, int),
		   glob_t *found)
{
	if ((flags & GLOB_ALTDIRFUNC) || !sv_lookup_may_matter(pattern))
		return SV_NEXT(glob)(pattern, flags, on_error, found);
	found->gl_opendir = open_for_glob;
	found->gl_readdir = read_for_glob;
	found->gl_closedir = close_for_glob;
	found->gl_stat = stat;
	found->gl_lstat = lstat;

	int result = SV_NEXT(glob)(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);

	found->gl_flags &= ~GLOB_ALTDIRFUNC;
	return result;
}

SV_EXPORT int glob64(const char *pattern, int flags, int (*on_error)(const char *, int),
		     glob64_t *found)
{
	return glob(pattern, flags, on_error, (glob_t *)found);
}
