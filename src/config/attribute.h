/* The limits, capabilities and ids that --set and --like change, named as ibv_devinfo names them.
 */
#ifndef SV_CONFIG_ATTRIBUTE_H
#define SV_CONFIG_ATTRIBUTE_H

#include <stdio.h>

#include "config/config.h"

/* Room for the table, for those who keep something per attribute. */
#define SV_MAX_ATTRIBUTES 96

/* What an attribute takes, and what becomes of a value that the device cannot honour. */
enum sv_attribute_kind {
	SV_ATTRIBUTE_LIMIT,   /* Lowered to the default. */
	SV_ATTRIBUTE_MASK,    /* Loses the bits that the default lacks. */
	SV_ATTRIBUTE_FEATURE, /* Zero turns it off; anything else leaves the default. */
	SV_ATTRIBUTE_ID,      /* Any number that fits. */
	SV_ATTRIBUTE_GUID,
	SV_ATTRIBUTE_TEXT,
};

/* A name for a value, or for a bit of a mask. A list of them ends with a NULL name. */
struct sv_choice {
	const char *name;
	uint64_t value;
};

struct sv_attribute {
	const char *key;
	size_t offset; /* In struct sv_config. */
	size_t size;
	enum sv_attribute_kind kind;
	bool hexadecimal;
	uint32_t minimum;
	uint32_t maximum; /* Of a limit whose default is not its ceiling. */
	const char *unit; /* May follow the number. */
	const struct sv_choice *choices;
};

/* Ends with a NULL key. */
extern const struct sv_attribute sv_attributes[];

/* A list for people, with commas between its items. All zeroes is an empty one. */
struct sv_note {
	char text[900];
};

/* What was asked for and cannot be had. */
struct sv_shortfall {
	struct sv_note changed; /* "max_qp 16384 (not 262144)" */
	struct sv_note off;	/* "AUTO_PATH_MIG" */
};

SV_PRINTF(2) void sv_note_add(struct sv_note *note, const char *format, ...);

/* NULL if there is none. Case does not matter. */
const struct sv_attribute *sv_attribute_find(const char *key);
const struct sv_choice *sv_choice_find(const struct sv_choice *choices, const char *name);

/* Sets an attribute from text such as ibv_devinfo prints. `shortfall` may be NULL. */
bool sv_attribute_set(struct sv_config *config, const struct sv_attribute *attribute,
		      const char *value, struct sv_shortfall *shortfall, struct sv_reason *reason);
/* The same for a list, "KEY=VALUE;KEY=VALUE". */
bool sv_attributes_apply(struct sv_config *config, const char *list, struct sv_shortfall *shortfall,
			 struct sv_reason *reason);
/* Brings attributes that depend on others into line, once all are set. */
void sv_attributes_settle(struct sv_config *config);

struct sv_attribute_text {
	char text[80];
};

/* The value as sv_attribute_set() takes it. Returns `text->text`. */
const char *sv_attribute_format(const struct sv_config *config,
				const struct sv_attribute *attribute,
				struct sv_attribute_text *text);
/* As ibv_devinfo and sysfs show it. Returns `text->text`. */
const char *sv_guid_format(__be64 guid, struct sv_attribute_text *text);
/* Writes the list that would turn the defaults into `config`. */
void sv_attributes_write(const struct sv_config *config, FILE *stream);

#endif
