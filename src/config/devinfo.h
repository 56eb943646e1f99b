/* Takes the attributes of a NIC from the saved output of `ibv_devinfo -v`. */
#ifndef SV_CONFIG_DEVINFO_H
#define SV_CONFIG_DEVINFO_H

#include "config/attribute.h"

/* What the user should be told about a file that was accepted. */
struct sv_devinfo_report {
	struct sv_shortfall shortfall;
	char device[IBV_SYSFS_NAME_MAX]; /* The hca_id that was used; empty if the file has none. */
	unsigned int line;		 /* Where that device starts. */
	struct sv_note others;		 /* The other devices, unless the name chose this one. */
	bool infiniband;		 /* Its port is InfiniBand, which only --set turns on. */
	bool cut_short;			 /* It ends before its first port. */
};

/*
 * Of several devices, takes the one that `config` names, or else the first; of its ports, the
 * first that is active. The text is changed. `report` may be NULL.
 */
bool sv_devinfo_apply(struct sv_config *config, char *text, struct sv_devinfo_report *report,
		      struct sv_reason *reason);
bool sv_devinfo_apply_file(struct sv_config *config, const char *path,
			   struct sv_devinfo_report *report, struct sv_reason *reason);

#endif
