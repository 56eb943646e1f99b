#include "config/strictness.h"

#include <errno.h>
#include <string.h>

#include "config/suppressions.h"

#define SEPARATORS ",; \t\r\n"

enum {
	FEW_INLINE_BYTES = 101, /* Intel's E810 */
	FEW_READS = 16,
	FEW_VECTORS = 2
};

struct word {
	const char *text;
	size_t length;
};

static bool is(struct word word, const char *name)
{
	return strlen(name) == word.length && strncasecmp(word.text, name, word.length) == 0;
}

static bool means_on(struct word word)
{
	return is(word, "seed") || is(word, "1") || is(word, "yes") || is(word, "on") ||
	       is(word, "true");
}

static bool means_off(struct word word)
{
	return is(word, "0") || is(word, "no") || is(word, "off") || is(word, "false");
}

/* Empty if the word means nothing. A family stands for its default quirks. */
static uint64_t quirks_of_word(struct word word, uint64_t seed)
{
	uint64_t quirks = means_on(word) ? sv_quirks_of_seed(seed) : 0;

	for (enum sv_quirk_id id = 0; id < SV_QUIRK_COUNT; id++) {
		const struct sv_quirk *quirk = &sv_quirks[id];
		bool in_group = is(word, "default") || is(word, sv_quirk_families[quirk->family]);

		if (is(word, quirk->name) || is(word, "all") || (in_group && quirk->by_default))
			quirks |= SV_QUIRK_BIT(id);
	}
	return quirks;
}

static bool read_item(struct sv_config *config, struct word item)
{
	bool takes_away = item.text[0] == '-';
	const struct word name = { item.text + takes_away, item.length - takes_away };
	uint64_t quirks = quirks_of_word(name, config->seed);

	if (takes_away && !config->strict)
		config->quirks = sv_quirks_of_seed(config->seed);
	config->quirks = takes_away ? config->quirks & ~quirks : config->quirks | quirks;
	config->strict = true;
	return quirks;
}

static void remove_optional_features(struct ibv_device_attr_ex *device)
{
	device->orig_attr.atomic_cap = IBV_ATOMIC_NONE;
	device->orig_attr.max_mw = 0;
	device->orig_attr.device_cap_flags &= ~(unsigned int)IBV_DEVICE_XRC;
	device->odp_caps.general_caps = 0;
	device->tm_caps.max_num_tags = 0;
	device->max_dm_size = 0;
	device->completion_timestamp_mask = 0;
	device->hca_core_clock = 0;
}

static void change_attributes(struct sv_config *config)
{
	struct ibv_device_attr *basic = &config->device.orig_attr;

	if (sv_has_quirk(config, SV_QUIRK_SMALL_LIMITS)) {
		basic->max_qp_rd_atom = FEW_READS;
		basic->max_qp_init_rd_atom = FEW_READS;
		basic->max_res_rd_atom = basic->max_qp * FEW_READS;
		config->num_comp_vectors = FEW_VECTORS;
	}
	if (sv_has_quirk(config, SV_QUIRK_SMALL_MTU))
		config->port.active_mtu = IBV_MTU_1024;
	if (sv_has_quirk(config, SV_QUIRK_ATOMIC_HCA))
		basic->atomic_cap = IBV_ATOMIC_HCA;
	if (sv_has_quirk(config, SV_QUIRK_BARE_DEVICE)) {
		remove_optional_features(&config->device);
		config->max_inline_data = SV_MIN(config->max_inline_data, FEW_INLINE_BYTES);
	}
}

static void spare_program(struct sv_config *config)
{
	struct sv_allowances shipped = { 0 };
	struct sv_reason ignored;

	if (!config->allowances.without_shipped)
		sv_allowances_add_lines(&shipped, sv_shipped_suppressions, &ignored);
	config->quirks &= ~sv_allowances_spare(&shipped, program_invocation_short_name);
	config->quirks &= ~sv_allowances_spare(&config->allowances, program_invocation_short_name);
}

bool sv_strictness_apply(struct sv_config *config, const char *list, struct sv_reason *reason)
{
	if (means_off((struct word){ list, strlen(list) }))
		return true;
	for (list += strspn(list, SEPARATORS); *list; list += strspn(list, SEPARATORS)) {
		const struct word item = { list, strcspn(list, SEPARATORS) };

		if (!read_item(config, item))
			return sv_misconfigured(
				reason, "there is no quirk '%.*s'; `--strict=help` describes them",
				(int)SV_MIN(item.length, 60), item.text);
		list += item.length;
	}
	spare_program(config);
	change_attributes(config);
	return config->strict || sv_misconfigured(reason, "the list of quirks is empty");
}
