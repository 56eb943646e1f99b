#include "host/view_walk.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Linux's MAXSYMLINKS. */
#define MAX_LINKS 40

struct walker {
	const struct sv_view *view;
	struct sv_walk *walk;
	bool follow;
	int links;
	char *rest; /* The names to come. They end `pending`, so a link's target can go before them.
		     */
	char pending[2 * SV_VIEW_PATH_SIZE];
};

static int prepend(struct walker *walker, const char *names, size_t length)
{
	if (length > (size_t)(walker->rest - walker->pending))
		return ENAMETOOLONG;
	walker->rest -= length;
	memcpy(walker->rest, names, length);
	return 0;
}

static void climb(struct sv_walk *walk)
{
	char *slash = strrchr(walk->path, '/');

	if (slash)
		*slash = '\0';
}

static int descend(struct sv_walk *walk, const char *name, size_t length)
{
	size_t used = strlen(walk->path);

	if (used + length + 2 > sizeof(walk->path))
		return ENAMETOOLONG;
	walk->path[used] = '/';
	*(char *)mempcpy(walk->path + used + 1, name, length) = '\0';
	return 0;
}

static int follow_link(struct walker *walker, const char *target, size_t length)
{
	if (++walker->links > MAX_LINKS)
		return ELOOP;
	climb(walker->walk);
	if (target[0] == '/')
		walker->walk->path[0] = '\0';
	return prepend(walker, target, length);
}

/* A slash after a name, even with nothing more, demands a directory. */
static bool goes_on(const struct walker *walker)
{
	return *walker->rest;
}

static int visit_host(struct walker *walker)
{
	const char *path = walker->walk->path;
	char target[SV_VIEW_PATH_SIZE];
	struct stat status;

	if (lstat(path, &status) < 0)
		return errno;
	if (!S_ISLNK(status.st_mode) || !(goes_on(walker) || walker->follow))
		return goes_on(walker) && !S_ISDIR(status.st_mode) ? ENOTDIR : 0;

	ssize_t length = readlink(path, target, sizeof(target));

	if (length <= 0)
		return length ? errno : ENOENT;
	return length == sizeof(target) ? ENAMETOOLONG
					: follow_link(walker, target, (size_t)length);
}

static int visit(struct walker *walker)
{
	const struct sv_node node = sv_view_find(walker->view, walker->walk->path);

	if (node.kind == SV_NODE_HOST)
		return visit_host(walker);
	walker->walk->met_view = true;
	if (node.kind == SV_NODE_ABSENT)
		return ENOENT;
	if (sv_node_is_link(&node) && (goes_on(walker) || walker->follow))
		return follow_link(walker, node.data, node.size);
	return goes_on(walker) && node.kind != SV_NODE_DIRECTORY ? ENOTDIR : 0;
}

static int step(struct walker *walker)
{
	const char *name = walker->rest + strspn(walker->rest, "/");
	size_t length = strcspn(name, "/");

	walker->rest += name + length - walker->rest;
	if (length == 2 && name[0] == '.' && name[1] == '.') {
		climb(walker->walk);
		return 0;
	}
	if (!length || (length == 1 && name[0] == '.'))
		return 0;

	int error = descend(walker->walk, name, length);

	return error ? error : visit(walker);
}

int sv_view_walk(const struct sv_view *view, const char *path, bool follow, struct sv_walk *walk)
{
	struct walker walker = { .view = view, .walk = walk, .follow = follow };

	*walk = (struct sv_walk){ 0 };
	walker.rest = walker.pending + sizeof(walker.pending) - 1;

	int error = prepend(&walker, path, strlen(path));

	while (!error && goes_on(&walker))
		error = step(&walker);
	walk->at_last_name = !goes_on(&walker);
	if (!walk->path[0])
		memcpy(walk->path, "/", sizeof("/"));
	walk->node = sv_view_find(view, walk->path);
	return error;
}
