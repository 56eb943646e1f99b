/* The commands that read an id: its addresses, its path, and the attributes for its QP. */
#ifndef SV_UCMA_QUERY_H
#define SV_UCMA_QUERY_H

#include "ucma/id.h"

int sv_ucma_query(struct sv_ucma_call *call);
int sv_ucma_query_route(struct sv_ucma_call *call);
int sv_ucma_init_qp_attr(struct sv_ucma_call *call);

#endif
