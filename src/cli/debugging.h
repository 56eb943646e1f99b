/* What `run` does for --fault and --pcap before the program starts. */
#ifndef SV_CLI_DEBUGGING_H
#define SV_CLI_DEBUGGING_H

#include "config/config.h"

/* Checks the rules, settles the seed and starts the capture file. False after a complaint. */
bool sv_debugging_prepare(const struct sv_config *config);

#endif
