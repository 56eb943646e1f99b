/* Tells the processes that we start whose they are; see config/users.h. */
#ifndef SV_CLI_OWNER_H
#define SV_CLI_OWNER_H

#include <stdbool.h>

/* Sets SV_OWNER_VARIABLE for the present user. False after a complaint. */
bool sv_owner_declare(void);

#endif
