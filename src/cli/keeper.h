/*
 * A small process that keeps a capture or a timeline whole when its last writer dies in mid-record,
 * and so leaves nobody else to cut that record off.
 */
#ifndef SV_CLI_KEEPER_H
#define SV_CLI_KEEPER_H

#include <stdbool.h>

struct sv_keeper {
	const char *name; /* Of the process. */
	void (*mend)(int fd);
	bool (*is_in_use)(int fd);
};

/*
 * The keeper is not this process's child and holds none of its descriptors. It ends once this
 * process has, and nobody records in the file. A host that does not allow it does without.
 */
void sv_keeper_start(const struct sv_keeper *keeper, const char *path);

#endif
