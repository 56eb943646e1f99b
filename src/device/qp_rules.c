#include "device/qp_rules.h"

#include <string.h>

#include "device/ah.h"
#include "explain/names.h"

#define UD (1U << IBV_QPT_UD)
#define UC (1U << IBV_QPT_UC)
#define RC (1U << IBV_QPT_RC)
#define XRC_SEND (1U << IBV_QPT_XRC_SEND)
#define XRC_RECV (1U << IBV_QPT_XRC_RECV)
#define CONNECTED (UC | RC | XRC_SEND | XRC_RECV)

#define UD_SETUP (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)
#define SETUP (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define PEER (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN)
#define RESPONDER (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)
#define RETRIES (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC)
#define AT_RTR (IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX)
#define PATHS (IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PATH_MIG_STATE)
#define AT_RTS (IBV_QP_CUR_STATE | PATHS)
#define DRAINED (PATHS | IBV_QP_AV | IBV_QP_PKEY_INDEX)

struct transition {
	unsigned int types;
	enum ibv_qp_state from;
	enum ibv_qp_state to;
	unsigned int required;
	unsigned int optional;
};

/* Besides these, any state goes to RESET, and any but RESET to ERR, with no attribute. */
/* clang-format off */
static const struct transition transitions[] = {
	{ UD, IBV_QPS_RESET, IBV_QPS_INIT, UD_SETUP, 0 },
	{ CONNECTED, IBV_QPS_RESET, IBV_QPS_INIT, SETUP, 0 },
	{ UD, IBV_QPS_INIT, IBV_QPS_INIT, 0, UD_SETUP },
	{ CONNECTED, IBV_QPS_INIT, IBV_QPS_INIT, 0, SETUP },

	{ UD, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
	{ UC | XRC_SEND, IBV_QPS_INIT, IBV_QPS_RTR, PEER, AT_RTR },
	{ RC | XRC_RECV, IBV_QPS_INIT, IBV_QPS_RTR, PEER | RESPONDER, AT_RTR },

	{ UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, IBV_QP_CUR_STATE | IBV_QP_QKEY },
	{ UC, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, AT_RTS },
	{ RC, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | RETRIES, AT_RTS | IBV_QP_MIN_RNR_TIMER },
	{ XRC_SEND, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | RETRIES, AT_RTS },
	{ XRC_RECV, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT,
	  AT_RTS | IBV_QP_MIN_RNR_TIMER },

	{ UD, IBV_QPS_RTS, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY },
	{ UC | XRC_SEND, IBV_QPS_RTS, IBV_QPS_RTS, 0, AT_RTS },
	{ RC | XRC_RECV, IBV_QPS_RTS, IBV_QPS_RTS, 0, AT_RTS | IBV_QP_MIN_RNR_TIMER },

	{ UD | CONNECTED, IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY },
	{ UD, IBV_QPS_SQD, IBV_QPS_SQD, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY },
	{ UC, IBV_QPS_SQD, IBV_QPS_SQD, 0, DRAINED },
	{ RC, IBV_QPS_SQD, IBV_QPS_SQD, 0, DRAINED | IBV_QP_PORT | RETRIES | RESPONDER },
	{ XRC_SEND, IBV_QPS_SQD, IBV_QPS_SQD, 0, DRAINED | IBV_QP_PORT | RETRIES },
	{ XRC_RECV, IBV_QPS_SQD, IBV_QPS_SQD, 0,
	  DRAINED | IBV_QP_PORT | IBV_QP_TIMEOUT | RESPONDER },
	{ UD, IBV_QPS_SQD, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY },
	{ UC | XRC_SEND, IBV_QPS_SQD, IBV_QPS_RTS, 0, AT_RTS },
	{ RC | XRC_RECV, IBV_QPS_SQD, IBV_QPS_RTS, 0, AT_RTS | IBV_QP_MIN_RNR_TIMER },

	{ UD, IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_QKEY },
	{ UC, IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS },
};
/* clang-format on */

static const struct transition *find_transition(enum ibv_qp_type type, enum ibv_qp_state from,
						enum ibv_qp_state to)
{
	static const struct transition bare = { 0 };

	if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET))
		return &bare;
	for (size_t i = 0; i < SV_COUNT_OF(transitions); i++)
		if ((transitions[i].types >> type & 1) && transitions[i].from == from &&
		    transitions[i].to == to)
			return &transitions[i];
	return NULL;
}

static bool check_transition(const struct sv_qp *qp, const struct ibv_qp_attr *attr,
			     unsigned int mask, struct sv_reason *reason)
{
	enum ibv_qp_state target = sv_qp_target_state(qp, attr, mask);
	const struct transition *rule = find_transition(qp->type, qp->state, target);
	const char *from = sv_qp_state_name(qp->state);
	const char *to = sv_qp_state_name(target);
	struct sv_names names;

	if (!rule)
		return sv_because(reason, SV_CAUSE_BAD_TRANSITION,
				  "%s to %s is not a transition of a %s QP", from, to,
				  sv_qp_type_name(qp->type));
	if (rule->required & ~mask)
		return sv_because(reason, SV_CAUSE_MISSING_ATTRIBUTE,
				  "%s to %s needs %s, which attr_mask lacks", from, to,
				  sv_qp_attr_names(rule->required & ~mask, &names));

	unsigned int extra = mask & ~(rule->required | rule->optional | IBV_QP_STATE);

	if (extra)
		return sv_because(reason, SV_CAUSE_EXTRA_ATTRIBUTE,
				  "%s to %s of a %s QP does not take %s, which attr_mask has", from,
				  to, sv_qp_type_name(qp->type), sv_qp_attr_names(extra, &names));
	if ((mask & IBV_QP_CUR_STATE) && attr->cur_qp_state != qp->state)
		return sv_because(reason, SV_CAUSE_BAD_STATE,
				  "cur_qp_state is %s, but the QP is in %s",
				  sv_qp_state_name(attr->cur_qp_state), from);
	if (qp->draining && target == IBV_QPS_SQD && (mask & ~(unsigned int)IBV_QP_STATE))
		return sv_because(
			reason, SV_CAUSE_BAD_STATE,
			"attributes cannot change in SQD until the send queue has drained");
	return true;
}

static bool check_ranges(const struct sv_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask,
			 struct sv_reason *reason)
{
	const struct ibv_device_attr *limits = &qp->device->config.device.orig_attr;
	/* Otherwise the mistake shows only with the first packet that is too big. */
	enum ibv_mtu largest_mtu = sv_has_quirk(&qp->device->config, SV_QUIRK_SMALL_MTU)
					   ? qp->device->port.active_mtu
					   : qp->device->config.port.max_mtu;
	const struct {
		unsigned int bit;
		const char *name;
		uint32_t value;
		uint32_t least;
		uint32_t most;
	} ranges[] = {
#define RANGE(bit, field, least, most) { bit, #field, attr->field, least, (uint32_t)(most) }
		RANGE(IBV_QP_PORT, port_num, SV_PORT_NUMBER, SV_PORT_NUMBER),
		RANGE(IBV_QP_PKEY_INDEX, pkey_index, 0, 0),
		RANGE(IBV_QP_PATH_MTU, path_mtu, IBV_MTU_256, largest_mtu),
		RANGE(IBV_QP_DEST_QPN, dest_qp_num, 0, SV_QPN_MASK),
		RANGE(IBV_QP_TIMEOUT, timeout, 0, 31),
		RANGE(IBV_QP_RETRY_CNT, retry_cnt, 0, 7),
		RANGE(IBV_QP_RNR_RETRY, rnr_retry, 0, 7),
		RANGE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer, 0, 31),
		RANGE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic, 0, limits->max_qp_init_rd_atom),
		RANGE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0, limits->max_qp_rd_atom),
#undef RANGE
	};

	for (size_t i = 0; i < SV_COUNT_OF(ranges); i++)
		if ((mask & ranges[i].bit) &&
		    (ranges[i].value < ranges[i].least || ranges[i].value > ranges[i].most))
			return sv_because(reason, SV_CAUSE_BAD_ATTRIBUTE,
					  "%s is %u, and this device takes %u to %u",
					  ranges[i].name, ranges[i].value, ranges[i].least,
					  ranges[i].most);
	return true;
}

bool sv_qp_may_modify(const struct sv_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask,
		      struct sv_route *route, struct sv_reason *reason)
{
	*route = qp->route;
	if (!check_transition(qp, attr, mask, reason) || !check_ranges(qp, attr, mask, reason))
		return false;
	if ((mask & IBV_QP_ALT_PATH) ||
	    ((mask & IBV_QP_PATH_MIG_STATE) && attr->path_mig_state != IBV_MIG_MIGRATED))
		return sv_because(reason, SV_CAUSE_UNSUPPORTED,
				  "the device has no alternate paths or path migration");
	return !(mask & IBV_QP_AV) || sv_route_resolve(route, qp->device, &attr->ah_attr, reason);
}

void sv_qp_store_attributes(struct sv_qp *qp, const struct ibv_qp_attr *attr, unsigned int mask)
{
#define FIELD(bit, field)                                                     \
	{                                                                     \
		bit, offsetof(struct ibv_qp_attr, field), sizeof(attr->field) \
	}
	static const struct {
		unsigned int bit;
		size_t offset;
		size_t size;
	} fields[] = {
		FIELD(IBV_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify),
		FIELD(IBV_QP_ACCESS_FLAGS, qp_access_flags),
		FIELD(IBV_QP_PKEY_INDEX, pkey_index),
		FIELD(IBV_QP_PORT, port_num),
		FIELD(IBV_QP_QKEY, qkey),
		FIELD(IBV_QP_AV, ah_attr),
		FIELD(IBV_QP_PATH_MTU, path_mtu),
		FIELD(IBV_QP_TIMEOUT, timeout),
		FIELD(IBV_QP_RETRY_CNT, retry_cnt),
		FIELD(IBV_QP_RNR_RETRY, rnr_retry),
		FIELD(IBV_QP_RQ_PSN, rq_psn),
		FIELD(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic),
		FIELD(IBV_QP_MIN_RNR_TIMER, min_rnr_timer),
		FIELD(IBV_QP_SQ_PSN, sq_psn),
		FIELD(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic),
		FIELD(IBV_QP_DEST_QPN, dest_qp_num),
	};
#undef FIELD

	for (size_t i = 0; i < SV_COUNT_OF(fields); i++)
		if (mask & fields[i].bit)
			memcpy((char *)&qp->attr + fields[i].offset,
			       (const char *)attr + fields[i].offset, fields[i].size);
}

void sv_qp_load_attributes(const struct sv_qp *qp, struct ibv_qp_attr *attr)
{
	*attr = qp->attr;
	attr->qp_state = qp->state;
	attr->cur_qp_state = qp->state;
	attr->sq_psn = qp->requester.assigned;
	attr->rq_psn = qp->responder.expected;
	attr->sq_draining = qp->draining;
	if (qp->type == IBV_QPT_UD)
		attr->path_mtu = qp->device->port.active_mtu;
}
