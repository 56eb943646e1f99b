/* Writes a program's text, which may be any bytes, so that it stays text wherever it goes. */
#ifndef SV_CLI_TEXT_H
#define SV_CLI_TEXT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

/* Up to `room` bytes. JSON holds only Unicode, so a byte that is not UTF-8 becomes U+FFFD. */
json_t *sv_text_json(const char *text, size_t room);

/* Anything that the terminal might obey instead of showing is written as \xNN. */
void sv_text_print(FILE *out, const char *text);

/* As one word of a shell, on one line. */
void sv_text_print_word(FILE *out, const char *text);

/* As XML's character data or an attribute's value. What XML cannot hold is written as \xNN. */
void sv_text_print_xml(FILE *out, const char *text, bool is_attribute);

#endif
