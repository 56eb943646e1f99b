#include "strict/strict.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "check/check.h"
#include "check/sends.h"
#include "explain/journal.h"
#include "explain/names.h"
#include "strict/completions.h"
#include "strict/gates.h"
#include "strict/staging.h"

#define SHORTEST_DELAY (300 * SV_MICROSECOND)
#define LONGEST_DELAY (2 * SV_MILLISECOND)

enum {
	/* A strike is half as likely after this many, a third as likely after twice as many... */
	EARLY_OCCASIONS = 16,
	EARLY_QPS = 8
};

int sv_strict_start(struct sv_device *const *devices, unsigned int count)
{
	struct sv_strict *strict = calloc(1, sizeof(*strict));

	if (!strict)
		return ENOMEM;
	sv_list_init(&strict->stages);
	sv_list_init(&strict->holding);
	for (unsigned int i = 0; i < count; i++)
		devices[i]->strict = strict;
	return 0;
}

static void init_qp(struct sv_strict_qp *state, struct sv_qp *qp)
{
	*state = (struct sv_strict_qp){ .qp = qp };
	sv_gates_init(state);
	sv_staging_init(state);
	sv_completions_init(state);
}

bool sv_strict_add_qp(struct sv_qp *qp)
{
	qp->strict = malloc(sizeof(*qp->strict));
	if (qp->strict)
		init_qp(qp->strict, qp);
	return qp->strict;
}

void sv_strict_forget_qp(struct sv_qp *qp, bool for_good)
{
	struct sv_strict_qp *state = qp->strict;

	if (!state)
		return;
	sv_strict_catch_up(qp->device->strict);

	struct sv_timer *timers[] = { &state->start.timer, &state->answer.timer, &state->data_timer,
				      &state->write_timer, &state->completion_timer };

	for (size_t i = 0; i < SV_COUNT_OF(timers); i++)
		sv_timer_stop(&qp->shard->timers, timers[i]);
	init_qp(state, qp);
	if (!for_good)
		return;
	free(state);
	qp->strict = NULL;
}

void sv_strict_catch_up(struct sv_strict *strict)
{
	sv_staging_land_all(strict);
	sv_completions_release_all(strict);
}

uint64_t sv_strict_delay(const struct sv_device *device, enum sv_quirk_id id, uint32_t ordinal,
			 uint32_t number)
{
	if (!sv_has_quirk(&device->config, id))
		return 0;

	uint64_t draw = sv_quirk_draw(id, device->config.seed, (uint64_t)ordinal << 32 | number);
	uint64_t rarity = (number / EARLY_OCCASIONS + UINT64_C(1)) * (ordinal / EARLY_QPS + 1);

	if ((uint32_t)draw % (4 * rarity) >= 3)
		return 0;
	return SHORTEST_DELAY + (draw >> 32) % (LONGEST_DELAY - SHORTEST_DELAY);
}

void sv_strict_note(struct sv_device *device, enum sv_quirk_id id, struct sv_origin origin,
		    const char *format, ...)
{
	char text[SV_TEXT_SIZE];
	va_list arguments;

	if (device->strict->noted & SV_QUIRK_BIT(id))
		return;
	device->strict->noted |= SV_QUIRK_BIT(id);
	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	sv_log(&device->log, SV_LOG_INFO, "strict: %s is first applied to %s", sv_quirks[id].name,
	       text);
	if (device->log.journal)
		sv_journal_note(&device->log, SV_ENTRY_QUIRK, sv_quirks[id].name,
				origin.stack
					? sv_origin_text(&device->checker->reporter.symbols, origin)
					: NULL,
				"%s", text);
}

void sv_strict_note_send(struct sv_qp *qp, enum sv_quirk_id id, uint32_t index)
{
	const struct sv_send_wqe *wqe = sv_send_queue_at(&qp->sq, index);

	sv_strict_note(qp->device, id, sv_check_origin_of_send(qp, index), "%s of qp @%u, a %s",
		       SV_REQUEST_NAME(&qp->object, wqe->wr_id), qp->ordinal,
		       sv_wr_opcode_name(wqe->opcode));
}
