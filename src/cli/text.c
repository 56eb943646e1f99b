#include "cli/text.h"

#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#include "base/compiler.h"

#define REPLACEMENT_CHARACTER "\xef\xbf\xbd"
#define LONGEST_CHARACTER 4
#define NEEDS_NO_QUOTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%"

/* The length of the UTF-8 character that begins `text`, or 0 if it is not one. */
static size_t character_length(const char *text, size_t room)
{
	for (size_t length = 1; length <= strnlen(text, SV_MIN(room, LONGEST_CHARACTER));
	     length++) {
		json_t *trial = json_stringn(text, length);

		json_decref(trial);
		if (trial)
			return length;
	}
	return 0;
}

json_t *sv_text_json(const char *text, size_t room)
{
	size_t size = strnlen(text, room);
	json_t *string = json_stringn(text, size);
	char *valid = string ? NULL : calloc(size + 1, sizeof(REPLACEMENT_CHARACTER));
	size_t used = 0;

	if (!valid)
		return string;
	for (size_t i = 0; i < size;) {
		size_t length = character_length(text + i, size - i);
		size_t written = length ? length : sizeof(REPLACEMENT_CHARACTER) - 1;

		memcpy(valid + used, length ? text + i : REPLACEMENT_CHARACTER, written);
		used += written;
		i += SV_MAX(length, 1);
	}
	string = json_stringn(valid, used);
	free(valid);
	return string;
}

static void print_byte(FILE *out, char byte)
{
	(void)fprintf(out, "\\x%02x", (unsigned char)byte);
}

void sv_text_print(FILE *out, const char *text)
{
	for (size_t left = strlen(text); left;) {
		mbstate_t state = { 0 };
		wchar_t character;
		size_t length = mbrtowc(&character, text, left, &state);

		if (length <= left && iswprint((wint_t)character)) {
			(void)fwrite(text, 1, length, out);
		} else {
			print_byte(out, *text);
			length = 1;
		}
		text += length;
		left -= length;
	}
}

/* As character_length(), but 0 too for a control character, and for U+FFFE and U+FFFF. */
static size_t graphic_length(const char *text)
{
	const unsigned char *byte = (const unsigned char *)text;
	size_t length = character_length(text, LONGEST_CHARACTER);

	if (!length || byte[0] < ' ' || byte[0] == 0x7f || (byte[0] == 0xc2 && byte[1] < 0xa0) ||
	    (byte[0] == 0xef && byte[1] == 0xbf && byte[2] >= 0xbe))
		return 0;
	return length;
}

static bool is_graphic(const char *text)
{
	for (size_t length; (length = graphic_length(text));)
		text += length;
	return !*text;
}

static void print_in_quotes(FILE *out, const char *text)
{
	(void)fputc('\'', out);
	for (; *text; text++)
		(void)(*text == '\'' ? fputs("'\\''", out) : fputc(*text, out));
	(void)fputc('\'', out);
}

/* An octal escape has a fixed length, so a digit may follow it. */
static void print_with_escapes(FILE *out, const char *text)
{
	(void)fputs("$'", out);
	for (size_t length; *text; text += SV_MAX(length, 1)) {
		length = graphic_length(text);
		if (*text == '\n')
			(void)fputs("\\n", out);
		else if (!length)
			(void)fprintf(out, "\\%03o", (unsigned char)*text);
		else
			(void)fprintf(out, "%s%.*s", strchr("'\\", *text) ? "\\" : "", (int)length,
				      text);
	}
	(void)fputc('\'', out);
}

void sv_text_print_word(FILE *out, const char *text)
{
	if (*text && !text[strspn(text, NEEDS_NO_QUOTES)])
		(void)fputs(text, out);
	else if (is_graphic(text))
		print_in_quotes(out, text);
	else
		print_with_escapes(out, text);
}

void sv_text_print_xml(FILE *out, const char *text, bool is_attribute)
{
	for (size_t length; *text; text += SV_MAX(length, 1)) {
		length = graphic_length(text);
		if (*text == '\n' && !is_attribute)
			(void)fputc('\n', out);
		else if (strchr("<>&\"\n\t", *text))
			(void)fprintf(out, "&#%d;", *text);
		else if (length)
			(void)fwrite(text, 1, length, out);
		else
			print_byte(out, *text);
	}
}
