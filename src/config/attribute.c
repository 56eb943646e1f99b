#include "config/attribute.h"

#include <endian.h>
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "config/number.h"

void sv_note_add(struct sv_note *note, const char *format, ...)
{
	size_t used = strlen(note->text);
	va_list arguments;

	if (used && used + 2 < sizeof(note->text))
		used = (size_t)(stpcpy(note->text + used, ", ") - note->text);
	va_start(arguments, format);
	(void)vsnprintf(note->text + used, sizeof(note->text) - used, format, arguments);
	va_end(arguments);
}

const struct sv_attribute *sv_attribute_find(const char *key)
{
	for (const struct sv_attribute *attribute = sv_attributes; attribute->key; attribute++)
		if (strcasecmp(attribute->key, key) == 0)
			return attribute;
	return NULL;
}

const struct sv_choice *sv_choice_find(const struct sv_choice *choices, const char *name)
{
	for (; choices && choices->name; choices++)
		if (strcasecmp(choices->name, name) == 0)
			return choices;
	return NULL;
}

static const char *choice_name(const struct sv_choice *choices, uint64_t value)
{
	for (; choices && choices->name; choices++)
		if (choices->value == value)
			return choices->name;
	return NULL;
}

static uint64_t load(const struct sv_config *config, const struct sv_attribute *attribute)
{
	const void *field = (const char *)config + attribute->offset;

	switch (attribute->size) {
	case sizeof(uint8_t):
		return *(const uint8_t *)field;
	case sizeof(uint16_t):
		return *(const uint16_t *)field;
	case sizeof(uint32_t):
		return *(const uint32_t *)field;
	default:
		return *(const uint64_t *)field;
	}
}

static void store(struct sv_config *config, const struct sv_attribute *attribute, uint64_t value)
{
	void *field = (char *)config + attribute->offset;

	switch (attribute->size) {
	case sizeof(uint8_t):
		*(uint8_t *)field = (uint8_t)value;
		break;
	case sizeof(uint16_t):
		*(uint16_t *)field = (uint16_t)value;
		break;
	case sizeof(uint32_t):
		*(uint32_t *)field = (uint32_t)value;
		break;
	default:
		memcpy(field, &value, sizeof(value));
	}
}

static const char *format_number(const struct sv_attribute *attribute, uint64_t value,
				 struct sv_attribute_text *text)
{
	const char *name = choice_name(attribute->choices, value);

	if (attribute->hexadecimal || attribute->kind == SV_ATTRIBUTE_MASK)
		(void)snprintf(text->text, sizeof(text->text), "0x%" PRIx64, value);
	else if (name && sv_choice_find(attribute->choices, name)->value == value)
		(void)snprintf(text->text, sizeof(text->text), "%s", name);
	else
		(void)snprintf(text->text, sizeof(text->text), "%" PRIu64, value);
	return text->text;
}

const char *sv_attribute_format(const struct sv_config *config,
				const struct sv_attribute *attribute,
				struct sv_attribute_text *text)
{
	if (attribute->kind == SV_ATTRIBUTE_TEXT) {
		(void)snprintf(text->text, sizeof(text->text), "%s",
			       (const char *)config + attribute->offset);
	} else if (attribute->kind == SV_ATTRIBUTE_GUID) {
		sv_guid_format(load(config, attribute), text);
	} else {
		format_number(attribute, load(config, attribute), text);
	}
	return text->text;
}

const char *sv_guid_format(__be64 guid, struct sv_attribute_text *text)
{
	uint64_t bits = be64toh(guid);

	(void)snprintf(text->text, sizeof(text->text), "%04x:%04x:%04x:%04x",
		       (uint16_t)(bits >> 48), (uint16_t)(bits >> 32), (uint16_t)(bits >> 16),
		       (uint16_t)bits);
	return text->text;
}

static bool set_text(struct sv_config *config, const struct sv_attribute *attribute,
		     const char *value, struct sv_reason *reason)
{
	size_t length = 0;

	while (value[length] >= ' ' && value[length] <= '~' && value[length] != ';')
		length++;
	if (value[length] || length >= attribute->size)
		return sv_misconfigured(
			reason, "%s takes up to %zu printable ASCII characters other than ';'",
			attribute->key, attribute->size - 1);
	strncpy((char *)config + attribute->offset, value, attribute->size);
	return true;
}

/* Sixteen digits: in groups, as ibv_devinfo prints them, or after 0x, as ibstat does. */
static bool set_guid(struct sv_config *config, const struct sv_attribute *attribute,
		     const char *value, struct sv_reason *reason)
{
	const char *next = value + (strncasecmp(value, "0x", 2) == 0 ? 2 : 0);
	char digits[17] = "";
	size_t count = 0;

	for (; count < 16 && (*next == ':' || isxdigit((unsigned char)*next)); next++)
		if (*next != ':')
			digits[count++] = *next;
	if (count < 16 || *next)
		return sv_misconfigured(reason,
					"%s takes a GUID such as 0002:c903:00a1:b2c3, not '%.40s'",
					attribute->key, value);
	store(config, attribute, htobe64(strtoull(digits, NULL, 16)));
	return true;
}

/* Takes "NAME (CODE)" as ibv_devinfo prints it, or either part alone. */
static bool read_choice(const struct sv_attribute *attribute, const char *value, uint64_t *number,
			struct sv_reason *reason)
{
	const struct sv_choice *choice = sv_choice_find(attribute->choices, value);
	const char *open = strchr(value, '(');
	const char *rest = sv_read_number(open ? open + 1 : value, number);
	const char *name = rest ? choice_name(attribute->choices, *number) : NULL;
	struct sv_note valid = { "" };

	if (choice) {
		*number = choice->value;
		return true;
	}
	if (name && !open && !*rest)
		return true;
	if (name && open && strcmp(rest, ")") == 0 && strncasecmp(value, name, strlen(name)) == 0)
		return true;
	for (choice = attribute->choices; choice->name; choice++)
		if (sv_choice_find(attribute->choices, choice->name) == choice)
			sv_note_add(&valid, "%s", choice->name);
	return sv_misconfigured(reason, "%s takes one of %s; not '%.40s'", attribute->key,
				valid.text, value);
}

static bool is_unit(const struct sv_attribute *attribute, const char *text)
{
	return attribute->unit && strcasecmp(text + strspn(text, " "), attribute->unit) == 0;
}

static bool read_number(const struct sv_attribute *attribute, const char *value, uint64_t *number,
			struct sv_reason *reason)
{
	if (attribute->choices && attribute->kind != SV_ATTRIBUTE_MASK)
		return read_choice(attribute, value, number, reason);

	const char *rest = sv_read_number(value, number);
	uint64_t widest = UINT64_MAX >> (64 - 8 * attribute->size);

	if (!rest || (*rest && !is_unit(attribute, rest)))
		return sv_misconfigured(
			reason, "%s takes a whole number such as 4096 or 0x1000, not '%.40s'",
			attribute->key, value);
	if (*number < attribute->minimum)
		return sv_misconfigured(reason, "%s is at least %" PRIu32, attribute->key,
					attribute->minimum);
	if (attribute->kind == SV_ATTRIBUTE_ID && *number > widest)
		return sv_misconfigured(reason, "%s is at most %" PRIu64, attribute->key, widest);
	return true;
}

/* The nearest value to `wanted` that the device can honour. */
static uint64_t grant(const struct sv_attribute *attribute, uint64_t wanted)
{
	struct sv_config defaults;

	sv_config_defaults(&defaults);

	uint64_t best = attribute->maximum ? attribute->maximum : load(&defaults, attribute);

	switch (attribute->kind) {
	case SV_ATTRIBUTE_LIMIT:
		return SV_MIN(wanted, best);
	case SV_ATTRIBUTE_MASK:
		return wanted & best;
	case SV_ATTRIBUTE_FEATURE:
		return wanted ? best : 0;
	default:
		return wanted;
	}
}

static void note_missing_bits(struct sv_note *note, const struct sv_attribute *attribute,
			      uint64_t missing)
{
	for (const struct sv_choice *bit = attribute->choices; bit && bit->name; bit++) {
		if (missing & bit->value)
			sv_note_add(note, "%s", bit->name);
		missing &= ~bit->value;
	}
	if (missing)
		sv_note_add(note, "%s 0x%" PRIx64, attribute->key, missing);
}

static void note_shortfall(struct sv_shortfall *shortfall, const struct sv_attribute *attribute,
			   uint64_t wanted, uint64_t granted)
{
	struct sv_attribute_text texts[2];

	if (attribute->kind == SV_ATTRIBUTE_MASK)
		note_missing_bits(&shortfall->off, attribute, wanted & ~granted);
	else if (!granted)
		sv_note_add(&shortfall->off, "%s", attribute->key);
	else
		sv_note_add(&shortfall->changed, "%s %s (not %s)", attribute->key,
			    format_number(attribute, granted, &texts[0]),
			    format_number(attribute, wanted, &texts[1]));
}

bool sv_attribute_set(struct sv_config *config, const struct sv_attribute *attribute,
		      const char *value, struct sv_shortfall *shortfall, struct sv_reason *reason)
{
	uint64_t wanted = 0;

	if (attribute->kind == SV_ATTRIBUTE_TEXT)
		return set_text(config, attribute, value, reason);
	if (attribute->kind == SV_ATTRIBUTE_GUID)
		return set_guid(config, attribute, value, reason);
	if (!read_number(attribute, value, &wanted, reason))
		return false;

	uint64_t granted = grant(attribute, wanted);

	store(config, attribute, granted);
	if (shortfall && granted != wanted)
		note_shortfall(shortfall, attribute, wanted, granted);
	return true;
}

static char *trim(char *text)
{
	size_t length = strlen(text);

	while (length && text[length - 1] == ' ')
		text[--length] = '\0';
	return text + strspn(text, " ");
}

static bool apply_item(struct sv_config *config, char *item, struct sv_shortfall *shortfall,
		       struct sv_reason *reason)
{
	char *equals = strchr(item, '=');

	if (!equals)
		return sv_misconfigured(reason, "'%.40s' is not KEY=VALUE, such as max_qp_wr=1024",
					item);
	*equals = '\0';

	const struct sv_attribute *attribute = sv_attribute_find(trim(item));

	if (!attribute)
		return sv_misconfigured(
			reason,
			"'%.40s' is not a key that can be set, as max_qp, max_qp_wr, max_cqe and "
			"link_layer are; `softverbs run --set help` lists them all",
			item);
	return sv_attribute_set(config, attribute, trim(equals + 1), shortfall, reason);
}

bool sv_attributes_apply(struct sv_config *config, const char *list, struct sv_shortfall *shortfall,
			 struct sv_reason *reason)
{
	while (*(list += strspn(list, "; "))) {
		size_t length = strcspn(list, ";");
		char item[160] = "";

		if (length >= sizeof(item))
			return sv_misconfigured(reason, "'%.40s...' is too long for a KEY=VALUE",
						list);
		memcpy(item, list, length);
		if (!apply_item(config, item, shortfall, reason))
			return false;
		list += length;
	}
	return true;
}

void sv_attributes_write(const struct sv_config *config, FILE *stream)
{
	struct sv_config defaults;
	struct sv_attribute_text texts[2];

	sv_config_defaults(&defaults);
	for (const struct sv_attribute *attribute = sv_attributes; attribute->key; attribute++) {
		const char *value = sv_attribute_format(config, attribute, &texts[0]);

		if (strcmp(value, sv_attribute_format(&defaults, attribute, &texts[1])) != 0)
			(void)fprintf(stream, "%s=%s;", attribute->key, value);
	}
}
