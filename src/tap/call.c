#include "tap/call.h"

#include <string.h>

#include "base/compiler.h"

/* clang-format off */
#define CALL(call) { .name = #call }
#define TWIN(call, of) { .name = #call, .base = #of }
#define CLEAN_UP(call) { .name = #call, .cleans_up = true }

const struct sv_call sv_calls[] = {
	CALL(ibv_reg_mr), TWIN(ibv_reg_mr_iova, ibv_reg_mr), CLEAN_UP(ibv_dereg_mr),
};
/* clang-format on */

const size_t sv_call_count = SV_COUNT_OF(sv_calls);

const struct sv_call *sv_call_find(const char *name)
{
	for (size_t i = 0; i < sv_call_count; i++)
		if (strcmp(name, sv_calls[i].name) == 0)
			return &sv_calls[i];
	return NULL;
}

bool sv_call_covers(const struct sv_call *named, const struct sv_call *made)
{
	return named == made || (made->base && strcmp(made->base, named->name) == 0);
}
