#include "host/nldev.h"

#include <endian.h>
#include <errno.h>

#include "host/nldev_resource.h"
#include "host/port.h"
#include "host/totals.h"

#define EVERY_DEVICE UINT32_MAX

enum {
	PHYSICAL_DISABLED = 3
};

/* What a request says besides its command. */
struct terms {
	uint32_t device;
	bool is_about_objects; /* For the counters of QPs or MRs, which the device does not have. */
};

static void describe_device(struct sv_nldev_reply *reply, const struct sv_config *config,
			    const struct sv_port *port)
{
	bool roce = config->port.link_layer == IBV_LINK_LAYER_ETHERNET;

	SV_PUT(reply, CAP_FLAGS, uint64_t, config->device.device_cap_flags_ex);
	SV_PUT_TEXT(reply, FW_VERSION, config->device.orig_attr.fw_ver);
	SV_PUT(reply, NODE_GUID, uint64_t, be64toh(sv_port_node_guid(port, config)));
	SV_PUT(reply, SYS_IMAGE_GUID, uint64_t, be64toh(sv_port_system_guid(port, config)));
	SV_PUT(reply, DEV_NODE_TYPE, uint8_t, IBV_NODE_CA);
	SV_PUT_TEXT(reply, DEV_PROTOCOL, roce ? "roce" : "ib");
}

static void describe_port(struct sv_nldev_reply *reply, const struct sv_config *config,
			  const struct sv_port *port)
{
	const struct ibv_port_attr *attr = &config->port;

	if (attr->link_layer == IBV_LINK_LAYER_INFINIBAND) {
		SV_PUT(reply, CAP_FLAGS, uint64_t, attr->port_cap_flags);
		SV_PUT(reply, SUBNET_PREFIX, uint64_t,
		       be64toh(port->gids[0].gid.global.subnet_prefix));
		SV_PUT(reply, LID, uint32_t, attr->lid);
		SV_PUT(reply, SM_LID, uint32_t, attr->sm_lid);
		SV_PUT(reply, LMC, uint8_t, attr->lmc);
	}
	SV_PUT(reply, PORT_STATE, uint8_t, port->active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
	SV_PUT(reply, PORT_PHYS_STATE, uint8_t,
	       port->active ? attr->phys_state : PHYSICAL_DISABLED);
	SV_PUT(reply, NDEV_INDEX, uint32_t, port->ifindex);
	SV_PUT_TEXT(reply, NDEV_NAME, port->netdev);
}

/* False if the request is not whole, or names another port. */
static bool read_request(const struct nlmsghdr *request, struct terms *terms)
{
	const uint8_t *bytes = (const uint8_t *)request;
	struct nlattr attribute;

	for (size_t at = NLMSG_HDRLEN; at + NLA_HDRLEN <= request->nlmsg_len;
	     at += NLA_ALIGN(attribute.nla_len)) {
		uint32_t value = SV_MAX_DEVICES;

		memcpy(&attribute, bytes + at, sizeof(attribute));
		if (attribute.nla_len < NLA_HDRLEN || at + attribute.nla_len > request->nlmsg_len)
			return false;
		if (attribute.nla_len == NLA_HDRLEN + sizeof(value))
			memcpy(&value, bytes + at + NLA_HDRLEN, sizeof(value));
		if (attribute.nla_type == RDMA_NLDEV_ATTR_DEV_INDEX)
			terms->device = value;
		terms->is_about_objects |= attribute.nla_type == RDMA_NLDEV_ATTR_STAT_RES;
		if (attribute.nla_type == RDMA_NLDEV_ATTR_PORT_INDEX && value != SV_NLDEV_PORT)
			return false;
	}
	return true;
}

static bool asks(const struct nlmsghdr *request, int command)
{
	return request->nlmsg_type == RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command);
}

static void describe_counters(struct sv_nldev_reply *reply, const struct sv_config *config)
{
	uint64_t totals[SV_COUNTER_COUNT];
	size_t list = sv_nldev_begin_nest(reply);

	sv_totals_collect(config, totals);
	for (enum sv_counter counter = 0; counter < SV_COUNTER_COUNT; counter++) {
		size_t entry = sv_nldev_begin_nest(reply);

		SV_PUT_TEXT(reply, STAT_HWCOUNTER_ENTRY_NAME, sv_counter_name(counter));
		SV_PUT(reply, STAT_HWCOUNTER_ENTRY_VALUE, uint64_t, totals[counter]);
		sv_nldev_end_nest(reply, entry, RDMA_NLDEV_ATTR_STAT_HWCOUNTER_ENTRY);
	}
	sv_nldev_end_nest(reply, list, RDMA_NLDEV_ATTR_STAT_HWCOUNTERS);
}

static int describe(const struct nlmsghdr *request, const struct sv_config *config, bool is_down,
		    struct sv_nldev_reply *reply)
{
	struct sv_port port = { 0 };
	struct sv_reason reason;

	if (!asks(request, RDMA_NLDEV_CMD_GET) && !asks(request, RDMA_NLDEV_CMD_PORT_GET) &&
	    !asks(request, RDMA_NLDEV_CMD_STAT_GET))
		return sv_nldev_describe_resources(request, config, reply);
	if (!sv_port_read(&port, config, &reason))
		return ENODEV;
	port.active &= !is_down;

	size_t start = sv_nldev_begin(reply, config);

	SV_PUT(reply, PORT_INDEX, uint32_t,
	       SV_NLDEV_PORT); /* Of a device, this is its last port. */
	if (asks(request, RDMA_NLDEV_CMD_GET))
		describe_device(reply, config, &port);
	else if (asks(request, RDMA_NLDEV_CMD_PORT_GET))
		describe_port(reply, config, &port);
	else
		describe_counters(reply, config);
	sv_nldev_end(reply, start, request, request->nlmsg_type);
	return 0;
}

static int describe_those_asked_for(const struct nlmsghdr *request, struct sv_config *config,
				    struct sv_conditions conditions, struct sv_nldev_reply *reply)
{
	struct terms terms = { .device = EVERY_DEVICE };
	int error = 0;

	if (RDMA_NL_GET_CLIENT(request->nlmsg_type) != RDMA_NL_NLDEV)
		return EOPNOTSUPP;
	if (!read_request(request, &terms) ||
	    (terms.device != EVERY_DEVICE && terms.device >= config->device_count))
		return EINVAL;
	if (terms.is_about_objects)
		return request->nlmsg_flags & NLM_F_DUMP ? 0 : EOPNOTSUPP;
	for (unsigned int index = 0; index < config->device_count && !error; index++) {
		if ((terms.device != EVERY_DEVICE && terms.device != index) ||
		    conditions.removed >> index & 1)
			continue;
		sv_config_for_device(config, config, index);
		error = describe(request, config, conditions.down >> index & 1, reply);
	}
	return error;
}

void sv_nldev_answer(const struct nlmsghdr *request, struct sv_config *config,
		     struct sv_conditions conditions, struct sv_nldev_reply *reply)
{
	const struct nlmsgerr verdict = {
		-describe_those_asked_for(request, config, conditions, reply), *request
	};
	bool ends_a_dump = !verdict.error && (request->nlmsg_flags & NLM_F_DUMP);

	if (!ends_a_dump && !verdict.error && !(request->nlmsg_flags & NLM_F_ACK))
		return;

	size_t start = sv_nldev_begin(reply, NULL);

	sv_nldev_append(reply, &verdict, ends_a_dump ? sizeof(verdict.error) : sizeof(verdict));
	sv_nldev_end(reply, start, request, ends_a_dump ? NLMSG_DONE : NLMSG_ERROR);
}
