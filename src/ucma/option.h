/* rdma_set_option() */
#ifndef SV_UCMA_OPTION_H
#define SV_UCMA_OPTION_H

#include "ucma/id.h"

int sv_ucma_set_option(struct sv_ucma_call *call);

#endif
