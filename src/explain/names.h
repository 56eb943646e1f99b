/* The constants of the verbs API, spelled as its headers spell them, for explanations. */
#ifndef SV_EXPLAIN_NAMES_H
#define SV_EXPLAIN_NAMES_H

#include <stddef.h>

/* Without their prefix, such as "RTR" or "REM_ACCESS_ERR". An unknown value gives "?". */
const char *sv_qp_state_name(unsigned int state);
const char *sv_qp_type_name(unsigned int type);
const char *sv_wc_status_name(unsigned int status);
const char *sv_wr_opcode_name(unsigned int opcode);
/* Such as "ENOMEM", or "?". */
const char *sv_errno_name(int error);

struct sv_names {
	char text[160];
};

/* The set bits, such as "IBV_QP_AV, IBV_QP_PORT". They return `names->text`. */
const char *sv_qp_attr_names(unsigned int mask, struct sv_names *names);
const char *sv_access_names(unsigned int access, struct sv_names *names);

#endif
