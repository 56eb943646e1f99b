#include "host/nldev_resource.h"

#include <errno.h>

#include "host/survey.h"

/* Where a walk through the reports has come to. */
struct place {
	pid_t pid;
	uint32_t context;
	enum sv_record_type type;
	union sv_any_record record;
};

static void describe_ctx(struct sv_nldev_reply *reply, const struct place *at)
{
	SV_PUT(reply, RES_CTXN, uint32_t, at->context);
}

static void describe_pd(struct sv_nldev_reply *reply, const struct place *at)
{
	SV_PUT(reply, RES_PDN, uint32_t, at->record.handle.handle);
	SV_PUT(reply, RES_USECNT, uint64_t, at->record.handle.users);
	describe_ctx(reply, at);
}

static void describe_cq(struct sv_nldev_reply *reply, const struct place *at)
{
	SV_PUT(reply, RES_CQN, uint32_t, at->record.cq.handle);
	SV_PUT(reply, RES_CQE, uint32_t, at->record.cq.capacity);
	SV_PUT(reply, RES_USECNT, uint64_t, at->record.cq.users);
	describe_ctx(reply, at);
}

static void describe_qp(struct sv_nldev_reply *reply, const struct place *at)
{
	const struct sv_qp_record *qp = &at->record.qp;

	SV_PUT(reply, PORT_INDEX, uint32_t, SV_NLDEV_PORT);
	SV_PUT(reply, RES_LQPN, uint32_t, qp->number);
	if (qp->type != IBV_QPT_UD) {
		SV_PUT(reply, RES_RQPN, uint32_t, qp->peer_number);
		SV_PUT(reply, RES_RQ_PSN, uint32_t, qp->receive_psn);
		SV_PUT(reply, RES_PATH_MIG_STATE, uint8_t, IBV_MIG_MIGRATED);
	}
	SV_PUT(reply, RES_SQ_PSN, uint32_t, qp->send_psn);
	SV_PUT(reply, RES_TYPE, uint8_t, qp->type);
	SV_PUT(reply, RES_STATE, uint8_t, qp->state);
	if (qp->pd)
		SV_PUT(reply, RES_PDN, uint32_t, qp->pd);
}

static void describe_cm_id(struct sv_nldev_reply *reply, const struct place *at)
{
	const struct sv_cm_id_record *id = &at->record.id;

	SV_PUT(reply, PORT_INDEX, uint32_t, SV_NLDEV_PORT);
	SV_PUT(reply, RES_CM_IDN, uint32_t, id->handle);
	if (id->qp_number) {
		SV_PUT(reply, RES_LQPN, uint32_t, id->qp_number);
		SV_PUT(reply, RES_TYPE, uint8_t, id->qp_type);
	}
	SV_PUT(reply, RES_PS, uint32_t, id->port_space);
	SV_PUT(reply, RES_STATE, uint8_t, id->kernel_state);
	sv_nldev_put(reply, RDMA_NLDEV_ATTR_RES_SRC_ADDR, &id->source, sizeof(id->source));
	if (id->destination.ss_family)
		sv_nldev_put(reply, RDMA_NLDEV_ATTR_RES_DST_ADDR, &id->destination,
			     sizeof(id->destination));
}

static void describe_mr(struct sv_nldev_reply *reply, const struct place *at)
{
	const struct sv_region_record *region = &at->record.region;

	SV_PUT(reply, RES_MRN, uint32_t, region->handle);
	SV_PUT(reply, RES_RKEY, uint32_t, region->key);
	SV_PUT(reply, RES_IOVA, uint64_t, region->address);
	SV_PUT(reply, RES_MRLEN, uint64_t, region->length);
	SV_PUT(reply, RES_PDN, uint32_t, region->pd);
}

static void describe_srq(struct sv_nldev_reply *reply, const struct place *at)
{
	SV_PUT(reply, RES_SRQN, uint32_t, at->record.srq.handle);
	SV_PUT(reply, RES_TYPE, uint8_t, at->record.srq.type);
	SV_PUT(reply, RES_PDN, uint32_t, at->record.srq.pd);
}

#define KIND(name, kernel, record)                                                             \
	{                                                                                      \
#name, describe_##name, SV_RECORD_##record, RDMA_NLDEV_CMD_RES_##kernel##_GET, \
			RDMA_NLDEV_ATTR_RES_##kernel, RDMA_NLDEV_ATTR_RES_##kernel##_ENTRY     \
	}

/* In the order of Linux's summary. */
static const struct kind {
	const char *name;
	void (*describe)(struct sv_nldev_reply *reply, const struct place *at);
	enum sv_record_type type;
	uint16_t command;
	uint16_t list;
	uint16_t entry;
} kinds[] = {
	KIND(pd, PD, PD),     KIND(cq, CQ, CQ),
	KIND(qp, QP, QP),     KIND(cm_id, CM_ID, CONNECTION),
	KIND(mr, MR, REGION), KIND(ctx, CTX, CONTEXT),
	KIND(srq, SRQ, SRQ),
};

struct listing {
	const struct nlmsghdr *request;
	const struct sv_config *config;
	struct sv_nldev_reply *reply;
	const struct kind *wanted; /* Or NULL, for the summary. */
	char device[SV_TOTALS_NAME_SIZE];
	uint64_t counts[SV_COUNT_OF(kinds)];
};

static void add_entry(struct listing *listing, const struct place *at)
{
	struct sv_nldev_reply *reply = listing->reply;
	size_t message = sv_nldev_begin(reply, listing->config);
	size_t list = sv_nldev_begin_nest(reply);
	size_t entry = sv_nldev_begin_nest(reply);

	listing->wanted->describe(reply, at);
	SV_PUT(reply, RES_PID, uint32_t, at->pid);
	sv_nldev_end_nest(reply, entry, listing->wanted->entry);
	sv_nldev_end_nest(reply, list, listing->wanted->list);
	sv_nldev_end(reply, message, listing->request, listing->request->nlmsg_type);
}

static void take_record(struct listing *listing, const struct place *at)
{
	for (size_t i = 0; i < SV_COUNT_OF(kinds); i++) {
		if (kinds[i].type != at->type)
			continue;
		listing->counts[i]++;
		if (listing->wanted == &kinds[i])
			add_entry(listing, at);
	}
}

/* A device's objects follow its record. The CM's ids follow all, and name their devices. */
static void walk(struct listing *listing, const struct sv_surveyed *process)
{
	struct place at = { .pid = process->pid };
	uint32_t device = 0;
	uint32_t ours = 0;
	size_t offset = 0;

	while ((at.type =
			sv_report_next(&process->report, &offset, &at.record, sizeof(at.record)))) {
		if (at.type == SV_RECORD_DEVICE) {
			device = device ? device << 1 : 1;
			if (strncmp(at.record.device.totals_name, listing->device,
				    sizeof(listing->device)) == 0)
				ours |= device;
		} else if (at.type == SV_RECORD_CONTEXT) {
			at.context = at.record.handle.handle;
		} else if (at.type == SV_RECORD_LISTENER) {
			at.type = SV_RECORD_CONNECTION;
		}
		if (ours & (at.type == SV_RECORD_CONNECTION ? at.record.id.devices : device))
			take_record(listing, &at);
	}
}

static void summarize(const struct listing *listing)
{
	struct sv_nldev_reply *reply = listing->reply;
	size_t message = sv_nldev_begin(reply, listing->config);
	size_t list = sv_nldev_begin_nest(reply);

	for (size_t i = 0; i < SV_COUNT_OF(kinds); i++) {
		size_t entry = sv_nldev_begin_nest(reply);

		SV_PUT_TEXT(reply, RES_SUMMARY_ENTRY_NAME, kinds[i].name);
		SV_PUT(reply, RES_SUMMARY_ENTRY_CURR, uint64_t, listing->counts[i]);
		sv_nldev_end_nest(reply, entry, RDMA_NLDEV_ATTR_RES_SUMMARY_ENTRY);
	}
	sv_nldev_end_nest(reply, list, RDMA_NLDEV_ATTR_RES_SUMMARY);
	sv_nldev_end(reply, message, listing->request, listing->request->nlmsg_type);
}

int sv_nldev_describe_resources(const struct nlmsghdr *request, const struct sv_config *config,
				struct sv_nldev_reply *reply)
{
	struct listing listing = { .request = request, .config = config, .reply = reply };
	unsigned int command = RDMA_NL_GET_OP(request->nlmsg_type);
	struct sv_survey survey;

	for (size_t i = 0; i < SV_COUNT_OF(kinds); i++)
		if (kinds[i].command == command)
			listing.wanted = &kinds[i];
	/* When it is refused one object by its number, the tool asks for all and filters them. */
	if (listing.wanted ? !(request->nlmsg_flags & NLM_F_DUMP)
			   : command != RDMA_NLDEV_CMD_RES_GET)
		return EOPNOTSUPP;
	if (!sv_survey_ask(&survey, 0, &(struct sv_question){ .type = SV_ASK_STATUS }))
		return errno;
	sv_totals_name(config, listing.device);
	for (size_t i = 0; i < survey.count; i++)
		walk(&listing, &survey.processes[i]);
	sv_survey_free(&survey);
	if (!listing.wanted)
		summarize(&listing);
	return 0;
}
