#include "host/view_writer.h"

#include <stdarg.h>
#include <string.h>

/* Fills the array `text` from the calling function's `format` and the arguments after it. */
#define FORMAT(text)                                                    \
	do {                                                            \
		va_list arguments;                                      \
		va_start(arguments, format);                            \
		(void)vsnprintf(text, sizeof(text), format, arguments); \
		va_end(arguments);                                      \
	} while (0)

void sv_view_enter(struct sv_view_writer *writer, const char *format, ...)
{
	FORMAT(writer->directory);
}

void sv_view_claim(struct sv_view_writer *writer)
{
	sv_view_append(writer->stream,
		       &(struct sv_node){ SV_NODE_DIRECTORY, .path = writer->directory });
}

void sv_view_add(struct sv_view_writer *writer, enum sv_node_kind kind, const char *name,
		 const void *data, size_t size)
{
	char path[SV_VIEW_PATH_SIZE];

	if (snprintf(path, sizeof(path), "%s/%s", writer->directory, name) < (int)sizeof(path))
		sv_view_append(writer->stream,
			       &(struct sv_node){ kind, writer->device, path, data, size });
}

void sv_view_put(struct sv_view_writer *writer, const char *name, const char *format, ...)
{
	char text[1024];

	FORMAT(text);

	size_t length = strlen(text);

	text[length] = '\n';
	sv_view_add(writer, SV_NODE_FILE, name, text, length + 1);
}

/* Climbs to a directory above the target, so that a link always ends with its target's name. */
void sv_view_link(struct sv_view_writer *writer, const char *name, const char *format, ...)
{
	char target[SV_VIEW_PATH_SIZE];
	char ancestor[SV_VIEW_PATH_SIZE];
	char text[3 * SV_VIEW_PATH_SIZE];
	char *end = text;

	FORMAT(target);
	memcpy(ancestor, writer->directory, sizeof(ancestor));
	while (!sv_path_is_within(target, ancestor) || strcmp(target, ancestor) == 0) {
		*strrchr(ancestor, '/') = '\0';
		end = stpcpy(end, "../");
	}
	end = stpcpy(end, target + strlen(ancestor) + 1);
	sv_view_add(writer, SV_NODE_LINK, name, text, (size_t)(end - text));
}
