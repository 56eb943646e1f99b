#include "tap/timeline.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "explain/names.h"

enum {
	/* A request that finds all of these taken is drawn from when one is free. */
	MOST_SEND_LANES = 32,
	MOST_RECEIVE_LANES = 8,
	LONGEST_TEXT = 300,
	MESSAGE_NANOSECONDS = 200, /* An arrow needs a span at each end. */
};

struct request {
	uint64_t wr_id;
	uint64_t posted_at;
	uint64_t length;
	uint8_t opcode;
	bool is_signaled;
};

struct lane {
	uint32_t id;
	uint64_t free_at;
};

/* A work queue's requests, by its own counts. */
struct queue {
	struct request *requests;
	uint32_t mask;
	uint32_t ended;
	struct lane lanes[MOST_SEND_LANES];
};

struct sv_track {
	struct lane own;
	struct queue queues[2]; /* Sends and receives. */
};

/* Events that are written together. */
struct batch {
	struct sv_timeline *timeline;
	size_t used;
	char text[SV_TIMELINE_LONGEST_LINE];
};

struct quoted {
	char text[5 * LONGEST_TEXT / 2];
};

/* Bytes beyond ASCII are spelled out, since a name need not be UTF-8 as JSON must. */
static const char *quote(const char *text, struct quoted *quoted)
{
	char *at = quoted->text;

	for (; *text && at + sizeof("\\\\xff") < quoted->text + sizeof(quoted->text); text++) {
		unsigned char byte = (unsigned char)*text;

		if (byte < ' ' || byte > '~')
			at += snprintf(at, sizeof("\\\\xff"), "\\\\x%02x", byte);
		else
			at += snprintf(at, sizeof("\\\""), strchr("\"\\", byte) ? "\\%c" : "%c",
				       byte);
	}
	*at = '\0';
	return quoted->text;
}

#define TIME "%" PRIu64 ".%03u"
#define MICROSECONDS(time) (time) / SV_MICROSECOND, (unsigned int)((time) % SV_MICROSECOND)

/* `format` gives the members that not all events have. */
SV_PRINTF(5)
static void add(struct batch *batch, char phase, uint32_t track, uint64_t time, const char *format,
		...)
{
	char members[SV_TIMELINE_LONGEST_LINE / 2];
	size_t room = sizeof(batch->text) - batch->used;
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(members, sizeof(members), format, arguments);
	va_end(arguments);

	int length = snprintf(batch->text + batch->used, room,
			      ",\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%u,\"ts\":" TIME ",%s}", phase,
			      batch->timeline->pid, track, MICROSECONDS(time), members);

	if ((size_t)length < room)
		batch->used += (size_t)length;
}

static void finish(struct batch *batch)
{
	struct sv_timeline *timeline = batch->timeline;
	int error = sv_timeline_file_append(&timeline->file, batch->text, batch->used);

	if (error)
		sv_log(timeline->log, SV_LOG_WARN, "the timeline ends here: %s",
		       sv_errno_name(error));
}

static bool is_on(const struct sv_timeline *timeline)
{
	return timeline->file.fd >= 0;
}

static bool takes_routine(struct sv_timeline *timeline)
{
	if (!is_on(timeline) || timeline->is_thinned)
		return false;
	if (timeline->file.size < SV_TIMELINE_ROUTINE_LIMIT)
		return true;
	timeline->is_thinned = true;
	sv_timeline_mark(timeline, NULL, SV_MARK_STATE,
			 "the file is nearly full: only marks and failed requests follow");
	return false;
}

void sv_timeline_start(struct sv_timeline *timeline, const struct sv_device *device)
{
	const struct sv_config *config = &device->config;
	struct batch batch = { .timeline = timeline };
	struct sv_gid_text address;
	struct quoted name;

	*timeline = (struct sv_timeline){ .log = &device->log,
					  .pid = getpid(),
					  .last_track = timeline->last_track };
	errno = sv_timeline_file_open(&timeline->file, config->timeline, false);
	if (errno) {
		sv_log(&device->log, SV_LOG_WARN, "cannot write the timeline to %.600s: %m",
		       config->timeline);
		return;
	}
	add(&batch, 'M', 0, 0, "\"name\":\"process_name\",\"args\":{\"name\":\"%s at %s\"}",
	    quote(program_invocation_short_name, &name),
	    sv_gid_text(sv_port_address(&device->port), &address));
	finish(&batch);
}

static struct sv_track *track_of(struct sv_qp *qp)
{
	if (!qp->track)
		qp->track = calloc(1, sizeof(*qp->track));
	return qp->track;
}

/* Names a lane when it is first used. */
static uint32_t id_of(struct batch *batch, const struct sv_qp *qp, struct lane *lane,
		      const char *suffix)
{
	struct quoted device;

	if (lane->id)
		return lane->id;
	/* A viewer takes a thread that has a process's number for its main one. */
	lane->id = (1U << 23) + ++batch->timeline->last_track;
	add(batch, 'M', lane->id, 0, "\"name\":\"thread_name\",\"args\":{\"name\":\"%s qp %#x%s\"}",
	    quote(qp->device->config.name, &device), qp->number, suffix);
	add(batch, 'M', lane->id, 0, "\"name\":\"thread_sort_index\",\"args\":{\"sort_index\":%u}",
	    qp->ordinal);
	return lane->id;
}

static uint32_t posted_to(const struct sv_qp *qp, bool is_receive)
{
	return is_receive ? qp->rq.posted : qp->sq.posted;
}

/* The place of the request that follows the queue's by `offset`, or NULL if it has no room. */
static struct request *place_for(struct sv_qp *qp, bool is_receive, uint32_t offset)
{
	if (!track_of(qp))
		return NULL;

	struct queue *queue = &qp->track->queues[is_receive];
	uint32_t index = posted_to(qp, is_receive) + offset;

	if (!queue->requests) {
		queue->mask = is_receive ? qp->rq.mask : qp->sq.mask;
		queue->requests = calloc((size_t)queue->mask + 1, sizeof(*queue->requests));
		queue->ended = index;
	}
	return queue->requests && index - queue->ended <= queue->mask
		       ? &queue->requests[index & queue->mask]
		       : NULL;
}

void sv_timeline_post_sends(struct sv_timeline *timeline, struct sv_qp *qp,
			    const struct ibv_send_wr *list)
{
	struct request *request;

	for (uint32_t i = 0; list && is_on(timeline) && (request = place_for(qp, false, i)); i++) {
		bool has_data = list->opcode < SV_WR_OPCODE_LIMIT &&
				!(sv_wr_infos[list->opcode].traits & SV_WR_IS_LOCAL);

		*request = (struct request){
			.wr_id = list->wr_id,
			.posted_at = sv_now(),
			.length = has_data ? sv_sge_length(list->sg_list, list->num_sge) : 0,
			.opcode = (uint8_t)list->opcode,
			.is_signaled = qp->signal_all || (list->send_flags & IBV_SEND_SIGNALED),
		};
		list = list->next;
	}
}

void sv_timeline_post_receives(struct sv_timeline *timeline, struct sv_qp *qp,
			       const struct ibv_recv_wr *list)
{
	struct request *request;

	for (uint32_t i = 0; list && is_on(timeline) && (request = place_for(qp, true, i)); i++) {
		*request = (struct request){ list->wr_id, sv_now(), .is_signaled = true };
		list = list->next;
	}
}

static struct lane *free_lane(struct queue *queue, unsigned int count, uint64_t since)
{
	struct lane *earliest = queue->lanes;

	for (struct lane *lane = queue->lanes; lane < queue->lanes + count; lane++) {
		if (lane->free_at <= since)
			return lane;
		if (lane->free_at < earliest->free_at)
			earliest = lane;
	}
	return earliest;
}

static void draw_span(struct sv_timeline *timeline, struct sv_qp *qp, bool is_receive,
		      const struct request *request, const char *outcome)
{
	struct batch batch = { .timeline = timeline };
	struct lane *lane =
		free_lane(&qp->track->queues[is_receive],
			  is_receive ? MOST_RECEIVE_LANES : MOST_SEND_LANES, request->posted_at);
	uint64_t start = SV_MAX(request->posted_at, lane->free_at);
	uint32_t id = id_of(&batch, qp, lane, is_receive ? " receives" : " sends");

	lane->free_at = SV_MAX(sv_now(), start + 1);
	add(&batch, 'X', id, start,
	    "\"dur\":" TIME ",\"cat\":\"request\",\"name\":\"%s\",\"args\":{\"qp\":%u,"
	    "\"wr_id\":%" PRIu64 ",\"bytes\":%" PRIu64 ",\"status\":\"%s\",\"posted\":" TIME "}",
	    MICROSECONDS(lane->free_at - start),
	    is_receive ? "RECV" : sv_wr_opcode_name(request->opcode), qp->number, request->wr_id,
	    request->length, outcome, MICROSECONDS(request->posted_at));
	finish(&batch);
}

/* The opcode of a failed completion says nothing, but its queue has moved past the request. */
static bool ends_a_receive(const struct sv_qp *qp, const struct ibv_wc *wc)
{
	const struct queue *sends = &qp->track->queues[false];

	if (wc->status == IBV_WC_SUCCESS)
		return wc->opcode & IBV_WC_RECV;
	for (uint32_t i = sends->ended; sends->requests && i != qp->sq.posted; i++) {
		const struct request *request = &sends->requests[i & sends->mask];

		if (request->wr_id == wc->wr_id || request->is_signaled)
			return request->wr_id != wc->wr_id;
	}
	return true;
}

void sv_timeline_complete(struct sv_timeline *timeline, struct sv_qp *qp, const struct ibv_wc *wc)
{
	if (!is_on(timeline) || !track_of(qp))
		return;

	bool has_failed = wc->status != IBV_WC_SUCCESS;
	bool is_receive = ends_a_receive(qp, wc);
	struct queue *queue = &qp->track->queues[is_receive];
	/* When a receive was posted to an SRQ is not known. */
	struct request request = { .wr_id = wc->wr_id, .posted_at = sv_now() };

	while (queue->requests && queue->ended != posted_to(qp, is_receive)) {
		request = queue->requests[queue->ended++ & queue->mask];
		if (request.is_signaled || (has_failed && request.wr_id == wc->wr_id))
			break;
		if (takes_routine(timeline))
			draw_span(timeline, qp, false, &request, "unsignaled");
	}
	if (is_receive && !has_failed)
		request.length = wc->byte_len;
	if (is_on(timeline) && (has_failed || takes_routine(timeline)))
		draw_span(timeline, qp, is_receive, &request, sv_wc_status_name(wc->status));
}

void sv_timeline_end_requests(struct sv_timeline *timeline, struct sv_qp *qp)
{
	if (!qp->track)
		return;

	struct queue *sends = &qp->track->queues[false];

	/* A receive that nothing came for is no news. */
	while (sends->requests && sends->ended != qp->sq.posted && is_on(timeline))
		draw_span(timeline, qp, false, &sends->requests[sends->ended++ & sends->mask],
			  "no completion");
	for (size_t i = 0; i < SV_COUNT_OF(qp->track->queues); i++) {
		free(qp->track->queues[i].requests);
		qp->track->queues[i].requests = NULL;
	}
}

void sv_timeline_forget_qp(struct sv_timeline *timeline, struct sv_qp *qp)
{
	sv_timeline_end_requests(timeline, qp);
	free(qp->track);
	qp->track = NULL;
}

/* Both ends of a message come to the same number. JSON's readers keep 53 bits. */
static uint64_t arrow_of(const struct sv_packet *last, uint32_t src_qp)
{
	const uint32_t identity[] = { src_qp, last->dest_qp, last->psn, last->opcode };

	return sv_hash((const char *)identity, sizeof(identity)) >> 11;
}

void sv_timeline_packet(struct sv_timeline *timeline, const struct sv_shard *shard,
			const struct sv_packet *packet, uint32_t src_qp, bool has_arrived)
{
	if (!takes_routine(timeline))
		return;

	const struct sv_packet last = sv_packet_slice(packet, sv_packet_count(packet) - 1, 1);
	struct sv_qp *qp = sv_qp_find(shard, has_arrived ? packet->dest_qp : src_qp);
	struct batch batch = { .timeline = timeline };

	if (!(sv_packet_flags(&last) & SV_IS_LAST) ||
	    (last.opcode & ~SV_SERVICE_MASK) == SV_OP_ACK || !qp || !track_of(qp))
		return;

	struct lane *lane = &qp->track->own;
	uint32_t id = id_of(&batch, qp, lane, "");
	uint64_t start = SV_MAX(sv_now(), lane->free_at);

	lane->free_at = start + MESSAGE_NANOSECONDS;
	add(&batch, 'X', id, start,
	    "\"dur\":" TIME ",\"cat\":\"message\",\"name\":\"%s %s\",\"args\":{\"psn\":%u}",
	    MICROSECONDS((uint64_t)MESSAGE_NANOSECONDS), sv_opcode_name(last.opcode),
	    has_arrived ? "arrives" : "leaves", last.psn);
	add(&batch, has_arrived ? 'f' : 's', id, start,
	    "\"cat\":\"message\",\"name\":\"message\",\"id\":%" PRIu64 "%s",
	    arrow_of(&last, src_qp), has_arrived ? ",\"bp\":\"e\"" : "");
	finish(&batch);
}

void sv_timeline_mark(struct sv_timeline *timeline, struct sv_qp *qp, enum sv_mark mark,
		      const char *format, ...)
{
	static const char *const categories[] = {
		[SV_MARK_FAULT] = "fault", [SV_MARK_RETRY] = "retry", [SV_MARK_STATE] = "state"
	};

	if (!is_on(timeline) || (qp && !track_of(qp)))
		return;

	struct batch batch = { .timeline = timeline };
	uint32_t id = qp ? id_of(&batch, qp, &qp->track->own, "") : 0;
	char text[LONGEST_TEXT];
	struct quoted quoted;
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	add(&batch, 'i', id, sv_now(), "\"s\":\"%c\",\"cat\":\"%s\",\"name\":\"%s\"",
	    qp ? 't' : 'p', categories[mark], quote(text, &quoted));
	finish(&batch);
}

void sv_timeline_mark_news(struct sv_timeline *timeline, struct sv_qp *qp, enum sv_qp_news news)
{
	if (news == SV_QP_RETRIES)
		sv_timeline_mark(timeline, qp, SV_MARK_RETRY, "retry %u of %u",
				 qp->requester.setbacks.retries, qp->attr.retry_cnt);
	else if (news != SV_QP_CHANGES_STATE)
		sv_timeline_mark(timeline, qp, SV_MARK_RETRY, "%s",
				 news == SV_QP_RETRIES_EARLY ? "early retry" : "RNR retry");
	else if (qp->state == IBV_QPS_UNKNOWN)
		sv_timeline_mark(timeline, qp, SV_MARK_STATE, "destroyed");
	else if (qp->state == IBV_QPS_ERR && qp->error)
		sv_timeline_mark(timeline, qp, SV_MARK_STATE, "ERR: %s", qp->error->text);
	else
		sv_timeline_mark(timeline, qp, SV_MARK_STATE, "%s", sv_qp_state_name(qp->state));
	if (qp->state == IBV_QPS_RESET)
		sv_timeline_end_requests(timeline, qp);
}
