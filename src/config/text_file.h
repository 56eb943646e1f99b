/* Reads a small text file, however an editor, a shell or a browser saved it. */
#ifndef SV_CONFIG_TEXT_FILE_H
#define SV_CONFIG_TEXT_FILE_H

#include "config/config.h"

#define SV_MAX_TEXT_FILE (1 << 20)

/*
 * Returns the file as ASCII, for the caller to free, or NULL with the reason. UTF-8 and UTF-16 are
 * decoded. Lines end in '\n', every kind of blank becomes ' ', invisible characters and terminal
 * colours are dropped, and anything else outside ASCII becomes '?'.
 */
char *sv_text_file_read(const char *path, struct sv_reason *reason);

#endif
