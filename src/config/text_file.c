#include "config/text_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	END = -1,
	ESCAPE = 0x1b,
	CONTROL_Z = 0x1a,
	BYTE_ORDER_MARK = 0xfeff
};

struct decoder {
	const uint8_t *next;
	const uint8_t *end;
	enum {
		UTF_8,
		UTF_16_LITTLE,
		UTF_16_BIG
	} encoding;
};

/* Without a byte order mark, UTF-16 shows in the zero half of its first character. */
static struct decoder start_decoding(const uint8_t *bytes, size_t size)
{
	struct decoder decoder = { bytes, bytes + size, UTF_8 };

	if (size < 2)
		return decoder;
	if ((bytes[0] == 0xff && bytes[1] == 0xfe) || (bytes[0] && !bytes[1]))
		decoder.encoding = UTF_16_LITTLE;
	else if ((bytes[0] == 0xfe && bytes[1] == 0xff) || (!bytes[0] && bytes[1]))
		decoder.encoding = UTF_16_BIG;
	return decoder;
}

/* A byte that starts no UTF-8 sequence is taken as Latin-1. */
static int32_t next_utf_8(struct decoder *decoder)
{
	uint8_t lead = *decoder->next++;
	int extra = (lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0);
	int32_t character = extra ? lead & (0x3f >> extra) : lead;

	for (int i = 0; i < extra; i++) {
		if (decoder->end - decoder->next <= i || (decoder->next[i] & 0xc0) != 0x80)
			return lead;
		character = character << 6 | (decoder->next[i] & 0x3f);
	}
	decoder->next += extra;
	return character;
}

static int32_t next_character(struct decoder *decoder)
{
	const uint8_t *unit = decoder->next;

	if (decoder->encoding == UTF_8)
		return unit < decoder->end ? next_utf_8(decoder) : END;
	if (decoder->end - unit < 2)
		return END;
	decoder->next += 2;
	return decoder->encoding == UTF_16_BIG ? unit[0] << 8 | unit[1] : unit[1] << 8 | unit[0];
}

static bool is_blank(int32_t character)
{
	return character == '\t' || character == '\f' || character == 0xa0 ||
	       (character >= 0x2000 && character <= 0x200a) || character == 0x202f ||
	       character == 0x3000;
}

static bool is_invisible(int32_t character)
{
	return character == BYTE_ORDER_MARK || character == CONTROL_Z ||
	       (character >= 0x200b && character <= 0x200f);
}

/* A terminal's control sequence is ESC, '[', parameters and a final letter. */
static void skip_control_sequence(struct decoder *decoder)
{
	struct decoder ahead = *decoder;
	int32_t character = next_character(&ahead);

	if (character != '[')
		return;
	do
		character = next_character(&ahead);
	while (character >= ' ' && character < '@');
	if (character >= '@')
		*decoder = ahead;
}

/* Rewrites the bytes in place: no character grows. */
static bool simplify(char *text, size_t size, struct sv_reason *reason)
{
	struct decoder decoder = start_decoding((const uint8_t *)text, size);
	int32_t previous = END;
	unsigned int line = 1;

	for (int32_t character; (character = next_character(&decoder)) != END;
	     previous = character) {
		if (!character)
			return sv_misconfigured(
				reason, "line %u has a NUL byte, so this is not text", line);
		if (character == ESCAPE) {
			skip_control_sequence(&decoder);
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
	return simplify(text, size, reason);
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
