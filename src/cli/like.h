/* The command's side of --like and --set: reads the file, and reports what cannot be had. */
#ifndef SV_CLI_LIKE_H
#define SV_CLI_LIKE_H

#include "config/devinfo.h"

/* All zeroes if there is no file. */
struct sv_like {
	char path[PATH_MAX];
	struct sv_devinfo_report report;
};

/* Replaces SOFTVERBS_LIKE, if it is set, with the file's values. False after a complaint. */
bool sv_like_read(struct sv_like *like);

/* Logs where the device falls short of the file, and of SOFTVERBS_SET. */
void sv_like_report(const struct sv_like *like, const struct sv_config *config,
		    const struct sv_log *log);

/* The answer to --set help. Returns the exit status. */
int sv_like_print_keys(void);

#endif
