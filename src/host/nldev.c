#include "host/nldev.h"

#include <endian.h>
#include <errno.h>
#include <rdma/rdma_netlink.h>
#include <string.h>

#define EVERY_DEVICE UINT32_MAX

enum {
	PORT_INDEX = 1,
	PHYSICAL_DISABLED = 3
};

static void append(struct sv_nldev_reply *reply, const void *bytes, size_t size)
{
	memcpy(reply->bytes + reply->size, bytes, size);
	reply->size += NLMSG_ALIGN(size);
}

static void put(struct sv_nldev_reply *reply, uint16_t type, const void *value, size_t size)
{
	const struct nlattr header = { (uint16_t)(NLA_HDRLEN + size), type };

	append(reply, &header, sizeof(header));
	append(reply, value, size);
}

#define PUT(reply, name, type, value) \
	put(reply, RDMA_NLDEV_ATTR_##name, &(type){ value }, sizeof(type))
#define PUT_TEXT(reply, name, text) put(reply, RDMA_NLDEV_ATTR_##name, text, strlen(text) + 1)

/* Leaves room for a header, and returns where the message starts. */
static size_t begin(struct sv_nldev_reply *reply)
{
	reply->size += NLMSG_HDRLEN;
	return reply->size - NLMSG_HDRLEN;
}

static void end(struct sv_nldev_reply *reply, size_t start, const struct nlmsghdr *request,
		uint16_t type)
{
	const struct nlmsghdr header = {
		.nlmsg_len = (uint32_t)(reply->size - start),
		.nlmsg_type = type,
		.nlmsg_flags = (request->nlmsg_flags & NLM_F_DUMP) && type != NLMSG_ERROR
				       ? NLM_F_MULTI
				       : 0,
		.nlmsg_seq = request->nlmsg_seq,
	};

	memcpy(reply->bytes + start, &header, sizeof(header));
}

static void describe_device(struct sv_nldev_reply *reply, const struct sv_config *config,
			    const struct sv_port *port)
{
	bool roce = config->port.link_layer == IBV_LINK_LAYER_ETHERNET;

	PUT(reply, CAP_FLAGS, uint64_t, config->device.device_cap_flags_ex);
	PUT_TEXT(reply, FW_VERSION, config->device.orig_attr.fw_ver);
	PUT(reply, NODE_GUID, uint64_t, be64toh(sv_port_node_guid(port, config)));
	PUT(reply, SYS_IMAGE_GUID, uint64_t, be64toh(sv_port_system_guid(port, config)));
	PUT(reply, DEV_NODE_TYPE, uint8_t, IBV_NODE_CA);
	PUT_TEXT(reply, DEV_PROTOCOL, roce ? "roce" : "ib");
}

static void describe_port(struct sv_nldev_reply *reply, const struct sv_config *config,
			  const struct sv_port *port)
{
	const struct ibv_port_attr *attr = &config->port;

	if (attr->link_layer == IBV_LINK_LAYER_INFINIBAND) {
		PUT(reply, CAP_FLAGS, uint64_t, attr->port_cap_flags);
		PUT(reply, SUBNET_PREFIX, uint64_t,
		    be64toh(port->gids[0].gid.global.subnet_prefix));
		PUT(reply, LID, uint32_t, attr->lid);
		PUT(reply, SM_LID, uint32_t, attr->sm_lid);
		PUT(reply, LMC, uint8_t, attr->lmc);
	}
	PUT(reply, PORT_STATE, uint8_t, port->active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN);
	PUT(reply, PORT_PHYS_STATE, uint8_t, port->active ? attr->phys_state : PHYSICAL_DISABLED);
	PUT(reply, NDEV_INDEX, uint32_t, port->ifindex);
	PUT_TEXT(reply, NDEV_NAME, port->netdev);
}

/* False if the request is not whole, or names another port. `device` stays if it names none. */
static bool read_request(const struct nlmsghdr *request, uint32_t *device)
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
			*device = value;
		if (attribute.nla_type == RDMA_NLDEV_ATTR_PORT_INDEX && value != PORT_INDEX)
			return false;
	}
	return true;
}

static bool asks(const struct nlmsghdr *request, int command)
{
	return request->nlmsg_type == RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, command);
}

static int describe(const struct nlmsghdr *request, const struct sv_config *config,
		    struct sv_nldev_reply *reply)
{
	struct sv_port port = { 0 };
	struct sv_reason reason;

	if (!sv_port_read(&port, config, &reason))
		return ENODEV;

	size_t start = begin(reply);

	PUT(reply, DEV_INDEX, uint32_t, config->index);
	PUT_TEXT(reply, DEV_NAME, config->name);
	PUT(reply, PORT_INDEX, uint32_t, PORT_INDEX); /* Of a device, this is its last port. */
	if (asks(request, RDMA_NLDEV_CMD_GET))
		describe_device(reply, config, &port);
	else
		describe_port(reply, config, &port);
	end(reply, start, request, request->nlmsg_type);
	return 0;
}

static int describe_those_asked_for(const struct nlmsghdr *request, struct sv_config *config,
				    struct sv_nldev_reply *reply)
{
	uint32_t wanted = EVERY_DEVICE;
	int error = 0;

	if (!asks(request, RDMA_NLDEV_CMD_GET) && !asks(request, RDMA_NLDEV_CMD_PORT_GET))
		return EOPNOTSUPP;
	if (!read_request(request, &wanted) ||
	    (wanted != EVERY_DEVICE && wanted >= config->device_count))
		return EINVAL;
	for (unsigned int index = 0; index < config->device_count && !error; index++) {
		if (wanted != EVERY_DEVICE && wanted != index)
			continue;
		sv_config_for_device(config, config, index);
		error = describe(request, config, reply);
	}
	return error;
}

void sv_nldev_answer(const struct nlmsghdr *request, struct sv_config *config,
		     struct sv_nldev_reply *reply)
{
	*reply = (struct sv_nldev_reply){ 0 };

	const struct nlmsgerr verdict = { -describe_those_asked_for(request, config, reply),
					  *request };
	bool ends_a_dump = !verdict.error && (request->nlmsg_flags & NLM_F_DUMP);

	if (!ends_a_dump && !verdict.error && !(request->nlmsg_flags & NLM_F_ACK))
		return;

	size_t start = begin(reply);

	append(reply, &verdict, ends_a_dump ? sizeof(verdict.error) : sizeof(verdict));
	end(reply, start, request, ends_a_dump ? NLMSG_DONE : NLMSG_ERROR);
}
