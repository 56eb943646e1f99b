/* Reads rules, and says what is wrong with one. */
#include "tap/rule.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "config/number.h"
#include "explain/names.h"
#include "packet/packet.h"

enum key {
	KEY_VERB,
	KEY_ERRNO,
	KEY_STATUS,
	KEY_A,
	KEY_B,
	KEY_RATE,
	KEY_DELAY,
	KEY_JITTER,
	KEY_QUEUE,
	KEY_P,
	KEY_NTH,
	KEY_QP,
	KEY_OPCODE,
	KEY_AFTER,
	KEY_FOR,
	KEY_EVERY,
	KEY_DEV,
	KEY_PEER,
	KEY_DIR,
	KEY_COUNT
};

enum {
	ERRNO_LIMIT = 256,
	STATUS_LIMIT = IBV_WC_GENERAL_ERR + 1,
	OPCODE_LIMIT = 32,
};

#define LONGEST_TIME (24 * 3600 * 1e9)
#define SHORTEST_PERIOD SV_MILLISECOND
#define LARGEST_QUEUE 0x1p27

/* A link's queue is this long unless the rule says, which is well within any ACK timeout. */
#define QUEUE_SECONDS 0.005
#define LEAST_DEFAULT_QUEUE 16384.0

#define KEY(name) (1U << KEY_##name)
#define EVENT_KEYS (KEY(AFTER) | KEY(EVERY) | KEY(DEV))
#define SPELL_KEYS (EVENT_KEYS | KEY(FOR))
#define CHOICE (SPELL_KEYS | KEY(P) | KEY(NTH))
#define PACKET_KEYS (CHOICE | KEY(QP) | KEY(OPCODE) | KEY(PEER) | KEY(DIR))
#define LINK_KEYS (KEY(RATE) | KEY(DELAY) | KEY(JITTER) | KEY(QUEUE))

static const struct kind {
	const char *name;
	unsigned int allowed;
	unsigned int required;
	const char *example;
} kinds[SV_FAULT_KIND_COUNT] = {
	[SV_FAULT_DROP] = { "drop", PACKET_KEYS, 0, "drop:p=0.01" },
	[SV_FAULT_DUPLICATE] = { "duplicate", PACKET_KEYS, 0, "duplicate:opcode=ACK" },
	[SV_FAULT_REORDER] = { "reorder", PACKET_KEYS, 0, "reorder:p=0.01" },
	[SV_FAULT_CORRUPT] = { "corrupt", PACKET_KEYS, 0, "corrupt:nth=5" },
	[SV_FAULT_DELAY] = { "delay", PACKET_KEYS, 0, "delay:p=0.1,for=5ms" },
	[SV_FAULT_PARTITION] = { "partition", SPELL_KEYS | KEY(A) | KEY(B) | KEY(DIR),
				 KEY(A) | KEY(B), "partition:a=127.0.0.2,b=127.0.0.3" },
	[SV_FAULT_LINK] = { "link", SPELL_KEYS | LINK_KEYS | KEY(QP) | KEY(PEER) | KEY(DIR), 0,
			    "link:rate=800mbit,delay=2ms,jitter=200us,queue=1MB" },
	[SV_FAULT_CALL] = { "call", CHOICE | KEY(VERB) | KEY(ERRNO), KEY(VERB),
			    "call:verb=ibv_reg_mr,nth=3,errno=ENOMEM" },
	[SV_FAULT_COMPLETION] = { "completion", CHOICE | KEY(QP) | KEY(PEER) | KEY(STATUS),
				  KEY(STATUS), "completion:status=RETRY_EXC_ERR,nth=100" },
	[SV_FAULT_PORT_DOWN] = { "port-down", SPELL_KEYS, 0, "port-down:after=2s,for=500ms" },
	[SV_FAULT_QP_FATAL] = { "qp-fatal", EVENT_KEYS | KEY(QP) | KEY(PEER), 0,
				"qp-fatal:after=2s" },
	[SV_FAULT_DEVICE_FATAL] = { "device-fatal", KEY(AFTER) | KEY(DEV), 0,
				    "device-fatal:after=2s" },
	[SV_FAULT_DEVICE_REMOVAL] = { "device-removal", SPELL_KEYS, 0, "device-removal:dev=soft1" },
	[SV_FAULT_ADDR_CHANGE] = { "addr-change", EVENT_KEYS, 0, "addr-change:dev=soft1" },
};

/* Adds to an error. Returns false, so that a failing check can end with this call. */
SV_PRINTF(2) static bool say(struct sv_rule_error *error, const char *format, ...)
{
	size_t used = strlen(error->text);
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(error->text + used, sizeof(error->text) - used, format, arguments);
	va_end(arguments);
	return false;
}

static const char *without_prefix(const char *text, const char *prefix)
{
	return strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

static bool is_number_in(const char *text, uint64_t least, uint64_t most, uint64_t *number)
{
	const char *rest = sv_read_number(text, number);

	return rest && !*rest && *number >= least && *number <= most;
}

/* Not strtod(), whose decimal point depends on the program's locale. Returns the rest, or NULL. */
static const char *read_decimal(const char *text, double *number)
{
	bool any = false;
	double scale = 1;

	for (*number = 0; isdigit((unsigned char)*text); text++, any = true)
		*number = *number * 10 + (*text - '0');
	if (*text == '.')
		for (text++; isdigit((unsigned char)*text); text++, any = true) {
			*number = *number * 10 + (*text - '0');
			scale *= 10;
		}
	*number /= scale;
	return any ? text : NULL;
}

static bool read_probability(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	const char *rest = read_decimal(value, &rule->probability);
	uint64_t exponent;

	if (rest && strcmp(rest, "%") == 0) {
		rule->probability /= 100;
	} else if (rest && strncasecmp(rest, "e-", 2) == 0 &&
		   is_number_in(rest + 2, 0, 30, &exponent)) {
		while (exponent--)
			rule->probability /= 10;
	} else if (rest && *rest) {
		rest = NULL;
	}
	return (rest && rule->probability <= 1) ||
	       say(error, "p must be a probability from 0 to 1, such as 0.01, 1e-4 or 5%%");
}

struct unit {
	const char *name;
	double size;
};

/* `units` ends with one that has no name. */
static bool is_quantity(const char *text, const struct unit *units, double least, double most,
			uint64_t *quantity)
{
	double number;
	const char *name = read_decimal(text, &number);

	if (!name)
		return false;
	name += strspn(name, " ");
	while (units->name && strcasecmp(name, units->name) != 0)
		units++;
	if (!units->name && (*name || number > 0))
		return false;
	number *= units->size;
	if (number < least || number > most)
		return false;
	*quantity = (uint64_t)(number + 0.5);
	return true;
}

static bool read_time(uint64_t *time, const char *key, const char *value,
		      struct sv_rule_error *error)
{
	static const struct unit units[] = { { "ns", 1 },  { "us", 1e3 }, { "ms", 1e6 },
					     { "s", 1e9 }, { "m", 6e10 }, { 0 } };

	return is_quantity(value, units, 0, LONGEST_TIME, time) ||
	       say(error, "%s must be a time of up to a day in ns, us, ms, s or m, such as 500ms",
		   key);
}

static bool read_every(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	if ((kinds[rule->kind].allowed & KEY(NTH)) &&
	    is_number_in(value, 1, UINT64_MAX, &rule->stride))
		return true;
	rule->stride = 0;
	return read_time(&rule->period, "every", value, error) &&
	       (rule->period >= SHORTEST_PERIOD || say(error, "every must be 1ms or more"));
}

static bool read_delay(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	return read_time(&rule->delay, "delay", value, error);
}

static bool read_jitter(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	return read_time(&rule->jitter, "jitter", value, error);
}

/* Not "mbps", which is bytes to tc and bits to most others. */
static bool read_rate(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	static const struct unit units[] = {
		{ "bit", 1 }, { "kbit", 1e3 }, { "mbit", 1e6 }, { "gbit", 1e9 }, { 0 }
	};

	return is_quantity(value, units, 1e3, 1e12, &rule->rate) ||
	       say(error, "rate must be from 1kbit to 1000gbit in kbit, mbit or gbit, such as "
			  "800mbit");
}

static bool read_queue(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	static const struct unit units[] = { { "", 1 },	       { "B", 1 },	  { "K", 0x1p10 },
					     { "KB", 0x1p10 }, { "KiB", 0x1p10 }, { "M", 0x1p20 },
					     { "MB", 0x1p20 }, { "MiB", 0x1p20 }, { 0 } };

	return is_quantity(value, units, 1, LARGEST_QUEUE, &rule->queue) ||
	       say(error, "queue must be a size of up to 128MB in B, KB or MB, such as 1MB");
}

static bool read_address(union ibv_gid *gid, const char *key, const char *value,
			 struct sv_rule_error *error)
{
	return sv_gid_from_text(gid, value) ||
	       say(error, "%s must be an IPv4 or IPv6 address, such as 127.0.0.2 or fd00::2", key);
}

static bool read_a(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	return read_address(&rule->a, "a", value, error);
}

static bool read_b(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	return read_address(&rule->b, "b", value, error);
}

static bool read_peer(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	rule->has_peer = true;
	return read_address(&rule->peer, "peer", value, error);
}

static bool read_direction(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	static const char *const names[] = {
		[SV_OUT] = "out", [SV_IN] = "in", [SV_OUT | SV_IN] = "both"
	};

	for (rule->directions = SV_OUT; rule->directions < SV_COUNT_OF(names); rule->directions++)
		if (strcasecmp(value, names[rule->directions]) == 0)
			return true;
	return say(error, "dir must be in, out or both");
}

static bool read_device(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	if (!*value || strlen(value) >= sizeof(rule->device))
		return say(error, "dev must be a device's name, such as soft0");
	memcpy(rule->device, value, strlen(value));
	return true;
}

static bool read_after(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	return read_time(&rule->after, "after", value, error);
}

static bool read_duration(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	return read_time(&rule->duration, "for", value, error);
}

static bool read_nth(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	return is_number_in(value, 1, UINT64_MAX, &rule->nth) ||
	       say(error, "nth must be a whole number, counted from 1");
}

static bool read_qp(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	bool by_order = value[0] == '@';
	uint64_t number;

	if (!is_number_in(value + by_order, 1, SV_QPN_MASK, &number))
		return say(error, "qp must be a QP's number, such as 0x2a0011, or @N for the Nth "
				  "QP that the process creates");
	*(by_order ? &rule->qp_ordinal : &rule->qp_number) = (uint32_t)number;
	return true;
}

/* A name selects every opcode that begins with its words: SEND_LAST includes SEND_LAST_IMM. */
static uint32_t opcodes_named(const char *name)
{
	size_t length = strlen(name);
	uint32_t opcodes = 0;

	for (unsigned int opcode = 0; opcode < OPCODE_LIMIT; opcode++) {
		const char *known = sv_opcode_name((uint8_t)opcode);

		if (known[0] != '?' && strncasecmp(known, name, length) == 0 &&
		    (!known[length] || known[length] == '_'))
			opcodes |= 1U << opcode;
	}
	return opcodes;
}

static bool read_opcode(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	uint64_t number;

	if (is_number_in(value, 0, UINT8_MAX, &number))
		rule->opcodes = sv_opcode_name((uint8_t)number)[0] == '?'
					? 0
					: 1U << (number % OPCODE_LIMIT);
	else
		rule->opcodes = opcodes_named(without_prefix(value, "RDMA_"));
	if (rule->opcodes)
		return true;
	say(error, "unknown opcode; give SEND, WRITE, READ or READ_RESPONSE, a BTH opcode's "
		   "number, or one of");
	for (unsigned int opcode = 0; opcode < OPCODE_LIMIT; opcode++)
		if (sv_opcode_name((uint8_t)opcode)[0] != '?')
			say(error, " %s", sv_opcode_name((uint8_t)opcode));
	return false;
}

static bool read_verb(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	rule->call = sv_failable_find(value);
	return rule->call || say(error,
				 "'%s' is not a call that can be made to fail; give a name such as "
				 "ibv_reg_mr, ibv_post_send or rdma_connect (`softverbs inject "
				 "--help` lists them)",
				 value);
}

static bool read_errno(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	uint64_t number;

	if (is_number_in(value, 1, ERRNO_LIMIT - 1, &number)) {
		rule->error = (int)number;
		return true;
	}
	for (rule->error = 1; rule->error < ERRNO_LIMIT; rule->error++)
		if (strcasecmp(value, sv_errno_name(rule->error)) == 0 && value[0] != '?')
			return true;
	return say(error, "unknown errno; give a name such as ENOMEM, EINVAL or EIO, or a number");
}

static bool read_status(struct sv_rule *rule, const char *value, struct sv_rule_error *error)
{
	const char *name = without_prefix(value, "IBV_WC_");
	uint64_t number;

	if (is_number_in(value, 1, STATUS_LIMIT - 1, &number))
		name = sv_wc_status_name((unsigned int)number);
	for (rule->status = 1; rule->status < STATUS_LIMIT; rule->status++)
		if (strcasecmp(name, sv_wc_status_name(rule->status)) == 0)
			return true;
	say(error, "status must be one of");
	for (unsigned int status = 1; status < STATUS_LIMIT; status++)
		say(error, " %s", sv_wc_status_name(status));
	return false;
}

static const struct {
	const char *name;
	bool (*read)(struct sv_rule *rule, const char *value, struct sv_rule_error *error);
} keys[KEY_COUNT] = {
	[KEY_VERB] = { "verb", read_verb },
	[KEY_ERRNO] = { "errno", read_errno },
	[KEY_STATUS] = { "status", read_status },
	[KEY_P] = { "p", read_probability },
	[KEY_NTH] = { "nth", read_nth },
	[KEY_QP] = { "qp", read_qp },
	[KEY_OPCODE] = { "opcode", read_opcode },
	[KEY_AFTER] = { "after", read_after },
	[KEY_FOR] = { "for", read_duration },
	[KEY_EVERY] = { "every", read_every },
	[KEY_DEV] = { "dev", read_device },
	[KEY_PEER] = { "peer", read_peer },
	[KEY_DIR] = { "dir", read_direction },
	[KEY_A] = { "a", read_a },
	[KEY_B] = { "b", read_b },
	[KEY_RATE] = { "rate", read_rate },
	[KEY_DELAY] = { "delay", read_delay },
	[KEY_JITTER] = { "jitter", read_jitter },
	[KEY_QUEUE] = { "queue", read_queue },
};

static bool say_form(const struct kind *kind, struct sv_rule_error *error)
{
	say(error, "; %s takes", kind->name);
	for (unsigned int key = 0; key < KEY_COUNT; key++)
		if (kind->allowed >> key & 1)
			say(error, " %s=", keys[key].name);
	return say(error, ", as in %s", kind->example);
}

static char *trim(char *text)
{
	size_t length = strlen(text);

	while (length && isspace((unsigned char)text[length - 1]))
		text[--length] = '\0';
	while (isspace((unsigned char)*text))
		text++;
	return text;
}

static bool read_kind(struct sv_rule *rule, const char *name, struct sv_rule_error *error)
{
	for (rule->kind = 0; rule->kind < SV_FAULT_KIND_COUNT; rule->kind++)
		if (strcmp(name, kinds[rule->kind].name) == 0)
			return true;
	say(error, "unknown kind '%s'; a rule is KIND:key=value,... and the kinds are", name);
	for (unsigned int kind = 0; kind < SV_FAULT_KIND_COUNT; kind++)
		say(error, "%s %s", kind ? "," : "", kinds[kind].name);
	return false;
}

static bool read_setting(struct sv_rule *rule, char *value, unsigned int *given,
			 struct sv_rule_error *error)
{
	const struct kind *kind = &kinds[rule->kind];
	const char *name = trim(strsep(&value, "="));
	unsigned int key = 0;

	while (key < KEY_COUNT && strcmp(name, keys[key].name) != 0)
		key++;
	if (!(kind->allowed >> key & 1)) {
		say(error, "unknown key '%s'", name);
		return say_form(kind, error);
	}
	if (!value || *given >> key & 1) {
		say(error, value ? "%s is given twice" : "%s has no value", name);
		return say_form(kind, error);
	}
	*given |= 1U << key;
	return keys[key].read(rule, trim(value), error);
}

static bool has_sound_period(const struct sv_rule *rule, struct sv_rule_error *error)
{
	if (!rule->period || sv_fault_is_instant(rule->kind))
		return true;
	if (sv_fault_holds_packets(rule->kind))
		return say(error, "its for= is each packet's wait, so every= must be a count; for "
				  "spells of delay use link:delay=5ms,for=1s,every=2s");
	return rule->duration < rule->period ||
	       say(error, "every= needs a shorter for=, as in for=200ms,every=1s");
}

static bool is_complete(const struct sv_rule *rule, unsigned int given, struct sv_rule_error *error)
{
	const struct kind *kind = &kinds[rule->kind];
	unsigned int missing = kind->required & ~given;

	if ((given & KEY(P)) && (given & KEY(NTH)))
		return say(error, "give p= or nth=, not both");
	if (rule->stride && (given & (KEY(P) | KEY(NTH))))
		return say(error, "every= with a count takes no p= or nth=");
	if (missing)
		say(error, "%s= is missing", keys[__builtin_ctz(missing)].name);
	else if (rule->kind == SV_FAULT_PARTITION && sv_gid_equal(&rule->a, &rule->b))
		say(error, "a and b are the same address");
	else if (rule->kind == SV_FAULT_LINK && !(given & LINK_KEYS & ~KEY(QUEUE)))
		say(error, "give a rate=, a delay= or a jitter=");
	else
		return has_sound_period(rule, error);
	return say_form(kind, error);
}

static bool read_rule(struct sv_rule *rule, const char *text, size_t length,
		      struct sv_rule_error *error)
{
	char words[SV_RULE_TEXT_SIZE] = "";
	char *rest = words;
	unsigned int given = 0;

	error->text[0] = '\0';
	say(error, "fault rule '%.*s': ", (int)SV_MIN(length, sizeof(words)), text);
	if (length >= sizeof(words))
		return say(error, "it is longer than %zu bytes", sizeof(words) - 1);
	*rule = (struct sv_rule){ .probability = 1, .error = EIO };
	memcpy(rule->text, text, length);
	memcpy(words, text, length);
	if (!read_kind(rule, trim(strsep(&rest, ":")), error))
		return false;
	rule->duration = sv_fault_holds_packets(rule->kind) ? SV_MILLISECOND : SV_NEVER;
	rule->directions = rule->kind == SV_FAULT_PARTITION ? SV_OUT | SV_IN : SV_OUT;
	while (rest && *rest)
		if (!read_setting(rule, strsep(&rest, ","), &given, error))
			return false;
	if (!rule->queue)
		rule->queue = (uint64_t)SV_MIN(
			SV_MAX((double)rule->rate / 8 * QUEUE_SECONDS, LEAST_DEFAULT_QUEUE),
			LARGEST_QUEUE);
	return is_complete(rule, given, error);
}

int sv_rules_parse(struct sv_rule *rules, unsigned int room, const char *text,
		   struct sv_rule_error *error)
{
	unsigned int count = 0;

	while (*(text += strspn(text, "; \t\n"))) {
		size_t length = strcspn(text, ";");

		if (count == room) {
			error->text[0] = '\0';
			say(error, SV_TOO_MANY_RULES);
			return -1;
		}
		if (!read_rule(&rules[count++], text, length, error))
			return -1;
		text += length;
	}
	return (int)count;
}

bool sv_rule_check_device(const struct sv_rule *rule, const struct sv_config *config,
			  struct sv_rule_error *error)
{
	for (unsigned int i = 0; i < config->device_count; i++)
		if (sv_rule_selects_device(rule, config->identities[i].name))
			return true;
	error->text[0] = '\0';
	say(error, "there is no device '%s'; dev= takes", rule->device);
	for (unsigned int i = 0; i < config->device_count; i++)
		say(error, "%s %s", i ? "," : "", config->identities[i].name);
	return false;
}

int sv_rules_of_settings(struct sv_rule *rules, const struct sv_config *config,
			 struct sv_rule_error *error)
{
	int count = sv_rules_parse(rules, SV_MAX_RULES, config->faults, error);

	for (int i = 0; i < count; i++)
		if (!sv_rule_check_device(&rules[i], config, error))
			return -1;
	return count;
}
