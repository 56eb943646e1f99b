#include "config/text_file.h"

#include <iconv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum {
	ESCAPE = 0x1b,
	CONTROL_Z = 0x1a,
	BYTE_ORDER_MARK = 0xfeff
};

/*
 * Without a byte order mark, UTF-16 shows in the zero half of its first character. Only ASCII is
 * kept, so UCS-2 serves for it, which libc converts without loading a module.
 */
static const char *encoding_of(const uint8_t *bytes, size_t size)
{
	if (size >= 2 && ((bytes[0] == 0xff && bytes[1] == 0xfe) || (bytes[0] && !bytes[1])))
		return "UCS-2LE";
	if (size >= 2 && ((bytes[0] == 0xfe && bytes[1] == 0xff) || (!bytes[0] && bytes[1])))
		return "UCS-2BE";
	return "UTF-8";
}

/* `wide` has room for a character for each byte. Returns the end of them, or NULL with errno. */
static wchar_t *decode(char *bytes, size_t size, wchar_t *wide)
{
	const char *encoding = encoding_of((uint8_t *)bytes, size);
	size_t unit = strcmp(encoding, "UTF-8") == 0 ? 1 : 2;
	char *next = (char *)wide;
	size_t room = size * sizeof(*wide);
	iconv_t converter = iconv_open("WCHAR_T", encoding);

	if (converter == (iconv_t)-1) /* NOLINT(performance-no-int-to-ptr) */
		return NULL;
	/* A stray byte is Latin-1, and half a surrogate pair is no ASCII either. */
	while (iconv(converter, &bytes, &size, &next, &room) == (size_t)-1 && size >= unit) {
		*(wchar_t *)(void *)next = unit == 1 ? (uint8_t)*bytes : L'?';
		next += sizeof(*wide);
		room -= sizeof(*wide);
		bytes += unit;
		size -= unit;
	}
	iconv_close(converter);
	return (void *)next;
}

static bool is_blank(wchar_t character)
{
	return character == '\t' || character == '\f' || character == 0xa0 ||
	       (character >= 0x2000 && character <= 0x200a) || character == 0x202f ||
	       character == 0x3000;
}

static bool is_invisible(wchar_t character)
{
	return character == BYTE_ORDER_MARK || character == CONTROL_Z ||
	       (character >= 0x200b && character <= 0x200f);
}

/* A terminal's control sequence is ESC, '[', parameters and a final letter. Starts after ESC. */
static const wchar_t *skip_control_sequence(const wchar_t *start, const wchar_t *end)
{
	const wchar_t *next = start;

	if (next == end || *next++ != '[')
		return start;
	while (next < end && *next >= ' ' && *next < '@')
		next++;
	return next < end && *next >= '@' ? next + 1 : start;
}

static bool simplify(const wchar_t *next, const wchar_t *end, char *text, struct sv_reason *reason)
{
	unsigned int line = 1;

	for (wchar_t previous = 0, character; next < end; previous = character) {
		character = *next++;
		if (!character)
			return sv_misconfigured(
				reason, "line %u has a NUL byte, so this is not text", line);
		if (character == ESCAPE) {
			next = skip_control_sequence(next, end);
		} else if (character == '\r' || (character == '\n' && previous != '\r')) {
			*text++ = '\n';
			line++;
		} else if (is_blank(character)) {
			*text++ = ' ';
		} else if (character != '\n' && !is_invisible(character)) {
			*text++ = (char)(character >= ' ' && character <= '~' ? character : '?');
		}
	}
	*text = '\0';
	return true;
}

static bool read_all(FILE *file, char *text, struct sv_reason *reason)
{
	size_t size = fread(text, 1, SV_MAX_TEXT_FILE + 1, file);

	if (ferror(file))
		return sv_misconfigured(reason, "cannot read it: %m");
	if (size > SV_MAX_TEXT_FILE)
		return sv_misconfigured(reason, "the file is larger than the limit of 1 MiB");

	wchar_t *wide = malloc((size + 1) * sizeof(*wide));
	const wchar_t *end = wide ? decode(text, size, wide) : NULL;
	bool done = end ? simplify(wide, end, text, reason)
			: sv_misconfigured(reason, "cannot decode it: %m");

	free(wide);
	return done;
}

char *sv_text_file_read(const char *path, struct sv_reason *reason)
{
	char *text = malloc(SV_MAX_TEXT_FILE + 1);
	FILE *file = text ? fopen(path, "re") : NULL;
	bool done = file ? read_all(file, text, reason)
			 : sv_misconfigured(reason, "cannot open it: %m");

	if (file)
		(void)fclose(file);
	if (done)
		return text;
	free(text);
	return NULL;
}
