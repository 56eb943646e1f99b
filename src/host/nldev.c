#include "host/nldev.h"

#include <endian.h>
#include <errno.h>
#include <rdma/rdma_netlink.h>
#include <string.h>

enum {
	DEVICE_INDEX = 0,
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

/* Whether the request is whole, and names no device or port but ours. */
static bool is_for_us(const struct nlmsghdr *request)
{
	const uint8_t *bytes = (const uint8_t *)request;
	struct nlattr attribute;

	for (size_t at = NLMSG_HDRLEN; at + NLA_HDRLEN <= request->nlmsg_len;
	     at += NLA_ALIGN(attribute.nla_len)) {
		uint32_t value = UINT32_MAX;

		memcpy(&attribute, bytes + at, sizeof(attribute));
		if (attribute.nla_len < NLA_HDRLEN || at + attribute.nla_len > request->nlmsg_len)
			return false;
		if (attribute.nla_len == NLA_HDRLEN + sizeof(value))
			memcpy(&value, bytes + at + NLA_HDRLEN, sizeof(value));
		if ((attribute.nla_type == RDMA_NLDEV_ATTR_DEV_INDEX && value != DEVICE_INDEX) ||
		    (attribute.nla_type == RDMA_NLDEV_ATTR_PORT_INDEX && value != PORT_INDEX))
			return false;
	}
	return true;
}

static int describe(const struct nlmsghdr *request, const struct sv_config *config,
		    const struct sv_port *port, struct sv_nldev_reply *reply)
{
	bool of_device = request->nlmsg_type == RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_GET);

	if (!of_device &&
	    request->nlmsg_type != RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_PORT_GET))
		return EOPNOTSUPP;
	if (!is_for_us(request))
		return EINVAL;

	size_t start = begin(reply);

	PUT(reply, DEV_INDEX, uint32_t, DEVICE_INDEX);
	PUT_TEXT(reply, DEV_NAME, config->name);
	PUT(reply, PORT_INDEX, uint32_t, PORT_INDEX); /* Of a device, this is its last port. */
	if (of_device)
		describe_device(reply, config, port);
	else
		describe_port(reply, config, port);
	end(reply, start, request, request->nlmsg_type);
	return 0;
}

void sv_nldev_answer(const struct nlmsghdr *request, const struct sv_config *config,
		     const struct sv_port *port, struct sv_nldev_reply *reply)
{
	*reply = (struct sv_nldev_reply){ 0 };

	const struct nlmsgerr verdict = { -describe(request, config, port, reply), *request };
	bool ends_a_dump = !verdict.error && (request->nlmsg_flags & NLM_F_DUMP);

	if (!ends_a_dump && !verdict.error && !(request->nlmsg_flags & NLM_F_ACK))
		return;

	size_t start = begin(reply);

	append(reply, &verdict, ends_a_dump ? sizeof(verdict.error) : sizeof(verdict));
	end(reply, start, request, ends_a_dump ? NLMSG_DONE : NLMSG_ERROR);
}
