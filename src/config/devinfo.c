#include "config/devinfo.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "config/text_file.h"

/* What the file says of one attribute. */
struct entry {
	unsigned int line; /* 0 if it says nothing. */
	const char *value; /* NULL for a mask that is given as names on the following lines. */
	uint64_t bits;
};

struct device {
	const char *name;
	unsigned int line;
	struct entry entries[SV_MAX_ATTRIBUTES];
	const char *transport;
	bool has_port;
	bool port_is_active;
	bool port_is_chosen; /* An active port has ended, so the rest does not matter. */

	const struct sv_attribute *previous; /* Of the latest line with a key, if that was known. */
};

struct parser {
	const char *wanted;
	unsigned int line;
	unsigned int count; /* Of devices that have ended. */
	struct device current;
	struct device chosen;
	struct sv_note others;
};

/* Lines that stand for an attribute without giving its key. */
static const struct phrase {
	const char *text;
	const char *key;
	const char *value; /* NULL if it follows the colon. */
} phrases[] = {
	{ "completion timestamp_mask", "completion_timestamp_mask", NULL },
	{ "completion_timestamp_mask not supported", "completion_timestamp_mask", "0" },
	{ "core clock not supported", "hca_core_clock", "0" },
	{ "raw packet caps", "raw_packet_caps", "1" },
	{ "tag matching not supported", "max_num_tags", "0" },
	{ "maximum available device memory", "max_dm_size", NULL },
};

static struct entry *entry_of(struct device *device, const char *key)
{
	return &device->entries[sv_attribute_find(key) - sv_attributes];
}

/* Strips the ends, with the marks of a quoted mail, and leaves one space between words. */
static char *tidy(char *text)
{
	char *to = text;

	for (const char *from = text + strspn(text, " >"); *from; from++)
		if (*from != ' ' || (from[1] && from[1] != ' '))
			*to++ = *from;
	*to = '\0';
	return text;
}

static bool has_limits(const struct device *device)
{
	for (size_t i = 0; sv_attributes[i].key; i++) {
		const char *key = sv_attributes[i].key;

		/* max_mtu is the one that is printed without -v as well. */
		if (device->entries[i].line && strncmp(key, "max_", 4) == 0 &&
		    strcmp(key, "max_mtu") != 0)
			return true;
	}
	return false;
}

static bool is_wanted(const struct parser *parser, const struct device *device)
{
	return device->name && strcmp(device->name, parser->wanted) == 0;
}

/* A device without limits is from an ibv_devinfo without -v, which may come before one with. */
static void end_device(struct parser *parser)
{
	const struct device *device = &parser->current;

	if (!has_limits(device))
		return;
	if (!parser->count++ || (is_wanted(parser, device) && !is_wanted(parser, &parser->chosen)))
		parser->chosen = *device;
	else
		sv_note_add(&parser->others, "%.63s (line %u)", device->name, device->line);
}

static bool belongs_to_port(const struct sv_attribute *attribute)
{
	return attribute->offset - offsetof(struct sv_config, port) < sizeof(struct ibv_port_attr);
}

static void start_port(struct device *device)
{
	device->has_port = true;
	device->port_is_chosen = device->port_is_active;
	for (size_t i = 0; sv_attributes[i].key && !device->port_is_chosen; i++)
		if (belongs_to_port(&sv_attributes[i]))
			device->entries[i] = (struct entry){ 0 };
}

static bool record(struct parser *parser, const struct sv_attribute *attribute, const char *value,
		   struct sv_reason *reason)
{
	struct entry *entry = &parser->current.entries[attribute - sv_attributes];
	bool names_follow = !*value && attribute->kind == SV_ATTRIBUTE_MASK && attribute->choices;

	if (entry->line && entry->value && strcasecmp(entry->value, value) != 0)
		return sv_misconfigured(
			reason, "line %u: %s is %.30s, but line %u says %.30s; remove one of them",
			parser->line, attribute->key, value, entry->line, entry->value);
	*entry = (struct entry){ parser->line, names_follow ? NULL : value, 0 };
	parser->current.previous = attribute;
	return true;
}

static bool read_attribute(struct parser *parser, const char *key, const char *value,
			   struct sv_reason *reason)
{
	const struct sv_attribute *previous = parser->current.previous;

	for (size_t i = 0; i < SV_COUNT_OF(phrases); i++)
		if (strcasecmp(key, phrases[i].text) == 0) {
			key = phrases[i].key;
			value = phrases[i].value ? phrases[i].value : value;
		}
	/* The tag-matching lines have no heading, and use this key a second time. */
	if (strcasecmp(key, "max_sge") == 0 && previous && strcmp(previous->key, "max_ops") == 0)
		key = "tm_max_sge";

	const struct sv_attribute *attribute = sv_attribute_find(key);

	parser->current.previous = NULL;
	return !attribute || record(parser, attribute, value, reason);
}

/* Adds a line such as SUPPORT_SEND to the mask whose heading it is under. */
static bool read_bit(struct device *device, const char *name)
{
	const struct sv_attribute *mask = device->previous;
	const struct sv_choice *bit = mask ? sv_choice_find(mask->choices, name) : NULL;

	if (bit)
		device->entries[mask - sv_attributes].bits |= bit->value;
	return bit;
}

/* An older ibv_devinfo prints the bits that it has no name for as a number. */
static void read_unnamed_bits(struct device *device, const char *number)
{
	if (device->previous)
		device->entries[device->previous - sv_attributes].bits |=
			strtoull(number, NULL, 16);
}

/* A line without a colon is a bit's name, a phrase, or something that is not ours. */
static bool read_bare_line(struct parser *parser, char *line, struct sv_reason *reason)
{
	if (read_bit(&parser->current, line))
		return true;
	if (strcasestr(line, "not supported"))
		return read_attribute(parser, line, "", reason);
	line[strcspn(line, " =")] = '\0';
	if (sv_attribute_find(line))
		return sv_misconfigured(reason, "line %u: %s has no colon after it", parser->line,
					line);
	return true;
}

static bool read_line(struct parser *parser, char *line, struct sv_reason *reason)
{
	struct device *device = &parser->current;
	char *colon = strchr(line, ':');

	if (colon)
		*colon = '\0';

	char *key = tidy(line);
	const char *value = colon ? tidy(colon + 1) : "";

	if (colon && strcasecmp(key, "hca_id") == 0) {
		end_device(parser);
		*device = (struct device){ .name = value, .line = parser->line };
	} else if (device->port_is_chosen) {
		return true;
	} else if (!colon) {
		return read_bare_line(parser, key, reason);
	} else if (strcasecmp(key, "unknown flags") == 0) {
		read_unnamed_bits(device, value);
	} else if (strcasecmp(key, "port") == 0) {
		start_port(device);
	} else if (strcasecmp(key, "state") == 0) {
		device->port_is_active = strcasestr(value, "ACTIVE");
	} else if (strcasecmp(key, "transport") == 0) {
		device->transport = value;
	} else {
		return read_attribute(parser, key, value, reason);
	}
	return true;
}

/* Drops what does not describe the NIC, and adds what ibv_devinfo says by leaving a line out. */
static void interpret(struct device *device, struct sv_devinfo_report *report)
{
	static const char *const of_the_link[] = { "active_mtu", "active_width", "active_speed" };
	struct entry *link_layer = entry_of(device, "link_layer");
	struct entry *pkeys = entry_of(device, "pkey_tbl_len");
	struct entry *memory = entry_of(device, "max_dm_size");

	report->infiniband =
		link_layer->line && toupper((unsigned char)link_layer->value[0]) == 'I';
	link_layer->line = 0;
	for (size_t i = 0; i < SV_COUNT_OF(of_the_link); i++) {
		struct entry *entry = entry_of(device, of_the_link[i]);

		/* A link that is down has negotiated nothing; an old tool cannot name a new speed.
		 */
		if (entry->line && ((device->has_port && !device->port_is_active) ||
				    strcasestr(entry->value, "invalid")))
			entry->line = 0;
	}
	/* An iWARP port has no P_Key table, but a queue pair here needs its one entry. */
	if (pkeys->line && strcmp(pkeys->value, "0") == 0)
		pkeys->line = 0;
	if (!memory->line && device->has_port && entry_of(device, "max_wq_type_rq")->line)
		*memory = (struct entry){ .line = device->line + 1, .value = "0" };
	if (device->transport && !strcasestr(device->transport, "InfiniBand"))
		sv_note_add(&report->shortfall.off, "transport %.30s", device->transport);
	report->cut_short = device->name && !device->has_port;
}

static bool apply_device(struct sv_config *config, const struct device *device,
			 struct sv_shortfall *shortfall, struct sv_reason *reason)
{
	for (size_t i = 0; sv_attributes[i].key; i++) {
		const struct entry *entry = &device->entries[i];
		struct sv_reason detail;
		char bits[24];

		(void)snprintf(bits, sizeof(bits), "%" PRIu64, entry->bits);
		if (entry->line &&
		    !sv_attribute_set(config, &sv_attributes[i], entry->value ? entry->value : bits,
				      shortfall, &detail))
			return sv_misconfigured(reason, "line %u: %s", entry->line, detail.text);
	}
	return true;
}

bool sv_devinfo_apply(struct sv_config *config, char *text, struct sv_devinfo_report *report,
		      struct sv_reason *reason)
{
	struct parser parser = { .wanted = config->name };
	struct device *device = &parser.chosen;
	struct sv_devinfo_report unread;

	for (parser.line = 1; text; parser.line++)
		if (!read_line(&parser, strsep(&text, "\n"), reason))
			return false;
	end_device(&parser);
	if (!parser.count && parser.current.name)
		return sv_misconfigured(
			reason,
			"line %u: %.63s has no limits such as max_qp; save the output of "
			"`ibv_devinfo -v`, with the -v",
			parser.current.line, parser.current.name);
	if (!parser.count)
		return sv_misconfigured(
			reason,
			"no line is like 'max_qp: 1024'; save the output of `ibv_devinfo -v`");

	report = report ? report : &unread;
	*report = (struct sv_devinfo_report){ .line = device->line };
	(void)snprintf(report->device, sizeof(report->device), "%s",
		       device->name ? device->name : "");
	if (!is_wanted(&parser, device))
		report->others = parser.others;
	interpret(device, report);
	return apply_device(config, device, &report->shortfall, reason);
}

bool sv_devinfo_apply_file(struct sv_config *config, const char *path,
			   struct sv_devinfo_report *report, struct sv_reason *reason)
{
	char *text = sv_text_file_read(path, reason);
	bool applied = text && sv_devinfo_apply(config, text, report, reason);

	free(text);
	return applied;
}
