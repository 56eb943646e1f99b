/* Adds nodes to a view, one directory at a time. */
#ifndef SV_HOST_VIEW_WRITER_H
#define SV_HOST_VIEW_WRITER_H

#include "host/view.h"

struct sv_view_writer {
	FILE *stream;
	unsigned int device;
	char directory[SV_VIEW_PATH_SIZE];
};

/* Sets the directory in which the calls below add their `name`. */
SV_PRINTF(2) void sv_view_enter(struct sv_view_writer *writer, const char *format, ...);
/* Makes that directory the view's own, with none of the host's entries. */
void sv_view_claim(struct sv_view_writer *writer);

void sv_view_add(struct sv_view_writer *writer, enum sv_node_kind kind, const char *name,
		 const void *data, size_t size);
/* A file of text, to which this adds the last newline. */
SV_PRINTF(3)
void sv_view_put(struct sv_view_writer *writer, const char *name, const char *format, ...);
/* A link to an absolute path, which it spells as sysfs does: by way of "..". */
SV_PRINTF(3)
void sv_view_link(struct sv_view_writer *writer, const char *name, const char *format, ...);

#endif
