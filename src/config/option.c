#include "config/option.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "config/attribute.h"
#include "config/devices.h"
#include "config/devinfo.h"
#include "config/number.h"
#include "config/strictness.h"

static int find_word(const char *value, const char *const *words)
{
	for (int i = 0; words[i]; i++)
		if (strcasecmp(value, words[i]) == 0)
			return i;
	return -1;
}

static bool read_switch(bool *on, const char *value, struct sv_reason *reason)
{
	static const char *const words[] = { "0",  "1",	    "no",   "yes", "off",
					     "on", "false", "true", NULL };
	int index = find_word(value, words);

	if (index < 0)
		return sv_misconfigured(reason, "'%.40s' is neither 0 nor 1", value);
	*on = index % 2;
	return true;
}

bool sv_absolute_path(char absolute[PATH_MAX], const char *path, struct sv_reason *reason)
{
	size_t used = 0;

	if (path[0] != '/') {
		if (!getcwd(absolute, PATH_MAX - 1))
			return sv_misconfigured(reason, "cannot name the working directory: %m");
		used = strlen(absolute);
		if (used > 1)
			absolute[used++] = '/';
	}
	if (strlen(path) >= PATH_MAX - used)
		return sv_misconfigured(reason, "the path is longer than %d bytes", PATH_MAX - 1);
	memcpy(absolute + used, path, strlen(path) + 1);
	return true;
}

static bool apply_no_shm(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	return read_switch(&config->no_shm, value, reason);
}

static bool apply_share_with(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	return sv_users_add_guests(&config->users, value, reason);
}

static bool apply_like(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	return sv_devinfo_apply_file(config, value, NULL, reason);
}

static bool apply_set(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	return sv_attributes_apply(config, value, NULL, reason);
}

static bool apply_log(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	static const char *const levels[] = { [SV_LOG_QUIET] = "quiet",
					      [SV_LOG_WARN] = "warn",
					      [SV_LOG_INFO] = "info",
					      [SV_LOG_TRACE] = "trace",
					      NULL };
	int level = find_word(value, levels);

	if (level < 0)
		return sv_misconfigured(reason, "'%.40s' is not one of quiet, warn, info and trace",
					value);
	config->log_level = (enum sv_log_level)level;
	return true;
}

static bool apply_log_file(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	return sv_absolute_path(config->log_file, value, reason);
}

static bool apply_check(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	return read_switch(&config->check, value, reason);
}

static bool apply_allow(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	return sv_allowances_add(&config->allowances, value, reason);
}

static bool apply_allow_file(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	return sv_allowances_add_file(&config->allowances, value, reason);
}

static bool apply_pcap(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	return sv_absolute_path(config->pcap, value, reason);
}

static bool apply_timeline(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	return sv_absolute_path(config->timeline, value, reason);
}

static bool apply_mount(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	return read_switch(&config->mount, value, reason);
}

static bool apply_fault(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	if (strlen(value) >= sizeof(config->faults))
		return sv_misconfigured(reason, "the rules are longer than %zu bytes",
					sizeof(config->faults) - 1);
	memcpy(config->faults, value, strlen(value) + 1);
	return true;
}

static bool apply_seed(struct sv_config *config, const char *value, struct sv_reason *reason)
{
	const char *rest = sv_read_number(value, &config->seed);

	if (!rest || *rest)
		return sv_misconfigured(reason, "'%.40s' is not a number from 0 to 2^64 - 1",
					value);
	config->has_seed = true;
	return true;
}

/* clang-format off */
const struct sv_option sv_options[SV_OPTION_COUNT] = {
	[SV_OPTION_NETDEV] = { "netdev", "SOFTVERBS_NETDEV", SV_FORM_VALUE, "IF",
		"also speak RoCEv2 (UDP port 4791) on this interface", sv_devices_apply_netdev },
	[SV_OPTION_ADDR] = { "addr", "SOFTVERBS_ADDR", SV_FORM_VALUE, "IP",
		"the same, on one address only", sv_devices_apply_addr },
	[SV_OPTION_NO_SHM] = { "no-shm", "SOFTVERBS_NO_SHM", SV_FORM_SWITCH, NULL,
		"reach this host's processes over UDP too", apply_no_shm },
	[SV_OPTION_NAME] = { "name", "SOFTVERBS_NAME", SV_FORM_VALUE, "NAME",
		"the device's name (default: soft0)", sv_devices_apply_name },
	[SV_OPTION_DEVICE] = { "device", "SOFTVERBS_DEVICE", SV_FORM_LIST, "SPEC",
		"one device, as name=NAME,netdev=IF,addr=IP; repeatable", sv_devices_apply_list },
	[SV_OPTION_DEVICES] = { "devices", "SOFTVERBS_DEVICES", SV_FORM_VALUE, "N",
		"have N devices, soft0 and on, up to 16", sv_devices_apply_count },
	[SV_OPTION_SHARE_WITH] = { "share-with", "SOFTVERBS_SHARE_WITH", SV_FORM_LIST, "USER",
		"let in that user's processes, if they ask too; repeatable", apply_share_with },
	[SV_OPTION_MOUNT] = { "mount", "SOFTVERBS_MOUNT", SV_FORM_SWITCH, NULL,
		"show sysfs to Go and static programs too, by mounting it", apply_mount },
	[SV_OPTION_CHECK] = { "check", "SOFTVERBS_CHECK", SV_FORM_SWITCH, NULL,
		"report misuse of the verbs that a NIC would hide", apply_check },
	[SV_OPTION_ALLOW] = { "allow", "SOFTVERBS_ALLOW", SV_FORM_LIST, "FINDING",
		"accept a finding; repeatable; `--allow help` lists them", apply_allow },
	[SV_OPTION_ALLOW_FILE] = { "allow-file", "SOFTVERBS_ALLOW_FILE", SV_FORM_PATH, "FILE",
		"accept the findings that FILE lists; repeatable", apply_allow_file },
	[SV_OPTION_SEED] = { "seed", "SOFTVERBS_SEED", SV_FORM_VALUE, "N",
		"repeat the random choices of --strict and --fault", apply_seed },
	[SV_OPTION_STRICT] = { "strict", "SOFTVERBS_STRICT", SV_FORM_OPTIONAL, "QUIRK,...",
		"be the least forgiving NIC allowed; see `--strict=help`", sv_strictness_apply },
	[SV_OPTION_LIKE] = { "like", "SOFTVERBS_LIKE", SV_FORM_PATH, "FILE",
		"take limits and ids from saved `ibv_devinfo -v` output", apply_like },
	[SV_OPTION_SET] = { "set", "SOFTVERBS_SET", SV_FORM_LIST, "KEY=VALUE",
		"set one of those; repeatable; `--set help` lists them", apply_set },
	[SV_OPTION_LOG] = { "log", "SOFTVERBS_LOG", SV_FORM_VALUE, "LEVEL",
		"quiet, warn (the default), info or trace", apply_log },
	[SV_OPTION_LOG_FILE] = { "log-file", "SOFTVERBS_LOG_FILE", SV_FORM_PATH, "FILE",
		"append the log to FILE instead of stderr", apply_log_file },
	[SV_OPTION_PCAP] = { "pcap", "SOFTVERBS_PCAP", SV_FORM_PATH, "FILE",
		"capture all traffic as RoCEv2 frames", apply_pcap },
	[SV_OPTION_TIMELINE] = { "timeline", "SOFTVERBS_TIMELINE", SV_FORM_PATH, "FILE",
		"record requests, faults and retries for Perfetto", apply_timeline },
	[SV_OPTION_FAULT] = { "fault", "SOFTVERBS_FAULT", SV_FORM_LIST, "RULE",
		"inject a fault, such as drop:p=0.01; repeatable", apply_fault },
};
/* clang-format on */

const char *sv_option_value(enum sv_option_id id)
{
	const char *value = getenv(sv_options[id].variable);

	return value && *value ? value : NULL;
}

static bool apply_variable(struct sv_config *config, enum sv_option_id id, struct sv_reason *reason)
{
	struct sv_option option = sv_options[id];
	struct sv_reason detail;

	if (id == SV_OPTION_LIKE && !sv_option_value(id)) {
		option.variable = SV_LIKE_VALUES_VARIABLE;
		option.apply = apply_set;
	}

	const char *value = getenv(option.variable);

	if (value && *value && !option.apply(config, value, &detail))
		return sv_misconfigured(reason, "%s: %s", option.variable, detail.text);
	return true;
}

bool sv_config_from_environment(struct sv_config *config, struct sv_reason *reason)
{
	sv_config_defaults(config);
	for (enum sv_option_id id = 0; id < SV_OPTION_COUNT; id++)
		if (!apply_variable(config, id, reason))
			return false;
	if (!sv_devices_settle(config, reason))
		return false;
	if (config->network && config->port.link_layer == IBV_LINK_LAYER_INFINIBAND)
		return sv_misconfigured(reason,
					"link_layer=InfiniBand works through shared memory only: "
					"leave out --netdev, --addr and --no-shm");
	/* A made-up link-local address would reach nobody on the network. */
	if (sv_has_quirk(config, SV_QUIRK_LINK_LOCAL_GID) && !config->network)
		config->gid_layout = SV_GID_LAYOUT_MLX5;
	sv_attributes_settle(config);
	return true;
}
