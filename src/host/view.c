#include "host/view.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Followed by the path and the data, each with a NUL. */
struct record {
	uint8_t kind;
	uint8_t device;
	uint16_t path_size;
	uint32_t data_size;
};

void sv_view_append(FILE *stream, const struct sv_node *node)
{
	const struct record record = { (uint8_t)node->kind, (uint8_t)node->device,
				       (uint16_t)strlen(node->path), (uint32_t)node->size };

	(void)fwrite(&record, sizeof(record), 1, stream);
	(void)fwrite(node->path, record.path_size + 1U, 1, stream);
	if (node->size)
		(void)fwrite(node->data, node->size, 1, stream);
	(void)fputc('\0', stream);
}

void sv_view_free(struct sv_view *view)
{
	free(view->records);
	*view = (struct sv_view){ 0 };
}

bool sv_view_next(const struct sv_view *view, size_t *position, struct sv_node *node)
{
	struct record record;

	if (*position >= view->size)
		return false;
	memcpy(&record, view->records + *position, sizeof(record));
	node->kind = record.kind;
	node->device = record.device;
	node->path = view->records + *position + sizeof(record);
	node->data = node->path + record.path_size + 1;
	node->size = record.data_size;
	*position = (size_t)(node->data + node->size + 1 - view->records);
	return true;
}

bool sv_path_is_within(const char *path, const char *directory)
{
	size_t length = strlen(directory);

	return strncmp(path, directory, length) == 0 && (!path[length] || path[length] == '/');
}

struct sv_node sv_view_find(const struct sv_view *view, const char *path)
{
	bool is_covered = false;
	bool leads_to_a_node = false;
	struct sv_node node;

	for (size_t position = 0; sv_view_next(view, &position, &node);) {
		if (strcmp(node.path, path) == 0)
			return node;
		leads_to_a_node = leads_to_a_node || sv_path_is_within(node.path, path);
		is_covered = is_covered ||
			     (node.kind == SV_NODE_DIRECTORY && sv_path_is_within(path, node.path));
	}
	node = (struct sv_node){ is_covered ? SV_NODE_ABSENT : SV_NODE_HOST, .path = path };
	/* A container may have no /sys at all. */
	if (leads_to_a_node && (is_covered || access(path, F_OK) < 0))
		node.kind = SV_NODE_DIRECTORY;
	return node;
}

static bool is_listed_in(const struct sv_node *node, const char *directory)
{
	return node->kind != SV_NODE_UNLISTED_LINK && sv_path_is_within(node->path, directory) &&
	       strcmp(node->path, directory) != 0;
}

static bool comes_before(const struct sv_view *view, const char *entry, const struct sv_node *end)
{
	struct sv_node node;

	for (size_t position = 0; sv_view_next(view, &position, &node) && node.path != end->path;)
		if (sv_path_is_within(node.path, entry))
			return true;
	return false;
}

bool sv_view_list(const struct sv_view *view, struct sv_view_listing *listing)
{
	size_t start = strlen(listing->directory) + 1;
	struct sv_node node;

	while (sv_view_next(view, &listing->position, &node)) {
		if (!is_listed_in(&node, listing->directory) ||
		    (listing->path[0] && sv_path_is_within(node.path, listing->path)))
			continue;
		(void)snprintf(listing->path, sizeof(listing->path), "%.*s",
			       (int)(start + strcspn(node.path + start, "/")), node.path);
		if (!comes_before(view, listing->path, &node))
			return true;
	}
	return false;
}
