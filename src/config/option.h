/* The options of `softverbs run`: one table gives their flags, variables, help and meaning. */
#ifndef SV_CONFIG_OPTION_H
#define SV_CONFIG_OPTION_H

#include "config/config.h"

/*
 * `run` reads the --like file once, since it may be a pipe, and hands its values on in this
 * variable, in the form of SOFTVERBS_SET.
 */
#define SV_LIKE_VALUES_VARIABLE "SOFTVERBS_LIKE_VALUES"

/* In the order in which they take effect. */
enum sv_option_id {
	SV_OPTION_NETDEV,
	SV_OPTION_ADDR,
	SV_OPTION_NO_SHM,
	SV_OPTION_NAME,
	SV_OPTION_DEVICE,
	SV_OPTION_DEVICES,
	SV_OPTION_SHARE_WITH,
	SV_OPTION_MOUNT,
	SV_OPTION_CHECK,
	SV_OPTION_ALLOW,
	SV_OPTION_ALLOW_FILE,
	SV_OPTION_SEED,
	SV_OPTION_STRICT,
	SV_OPTION_LIKE,
	SV_OPTION_SET,
	SV_OPTION_LOG,
	SV_OPTION_LOG_FILE,
	SV_OPTION_PCAP,
	SV_OPTION_TIMELINE,
	SV_OPTION_FAULT,
	SV_OPTION_COUNT
};

enum sv_option_form {
	SV_FORM_SWITCH, /* The flag has no argument, and sets the variable to 1. */
	SV_FORM_VALUE,
	SV_FORM_OPTIONAL, /* A switch, unless a value follows an equals sign. */
	SV_FORM_PATH,	  /* Made absolute, since the program may change its directory. */
	SV_FORM_LIST,	  /* The flag may be repeated; the variable has semicolons between items. */
};

struct sv_option {
	const char *flag; /* Without its dashes. */
	const char *variable;
	enum sv_option_form form;
	const char *argument; /* Its name in the help. */
	const char *help;
	/* The reason names neither flag nor variable: the caller knows which was used. */
	bool (*apply)(struct sv_config *config, const char *value, struct sv_reason *reason);
};

extern const struct sv_option sv_options[SV_OPTION_COUNT];

/* The option's variable, or NULL if that is unset or empty. */
const char *sv_option_value(enum sv_option_id id);

/* Joins a relative path to the working directory. Links are left as they are. */
bool sv_absolute_path(char absolute[PATH_MAX], const char *path, struct sv_reason *reason);

#endif
