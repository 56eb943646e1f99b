/*
 * A small process that keeps a capture whole when its last writer dies in mid-record, and so leaves
 * nobody else to cut that record off.
 */
#ifndef SV_CLI_CAPTURE_KEEPER_H
#define SV_CLI_CAPTURE_KEEPER_H

/*
 * The keeper is not this process's child and holds none of its descriptors. It ends once this
 * process has, and nobody captures to the file. A host that does not allow it does without.
 */
void sv_capture_keeper_start(const char *path);

#endif
