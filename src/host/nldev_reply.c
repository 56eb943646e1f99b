#include "host/nldev_reply.h"

#include <stdlib.h>

void sv_nldev_append(struct sv_nldev_reply *reply, const void *bytes, size_t size)
{
	size_t needed = reply->size + NLMSG_ALIGN(size);

	if (needed > reply->room && !reply->failed) {
		uint8_t *larger = realloc(reply->bytes, 2 * needed);

		reply->failed = !larger;
		reply->bytes = larger ? larger : reply->bytes;
		reply->room = 2 * needed;
	}
	if (reply->failed)
		return;
	memcpy(reply->bytes + reply->size, bytes, size);
	memset(reply->bytes + reply->size + size, 0, NLMSG_ALIGN(size) - size);
	reply->size = needed;
}

void sv_nldev_put(struct sv_nldev_reply *reply, uint16_t type, const void *value, size_t size)
{
	const struct nlattr header = { (uint16_t)(NLA_HDRLEN + size), type };

	sv_nldev_append(reply, &header, sizeof(header));
	sv_nldev_append(reply, value, size);
}

size_t sv_nldev_begin(struct sv_nldev_reply *reply, const struct sv_config *config)
{
	size_t start = reply->size;

	sv_nldev_append(reply, &(struct nlmsghdr){ 0 }, NLMSG_HDRLEN);
	if (config) {
		SV_PUT(reply, DEV_INDEX, uint32_t, config->index);
		SV_PUT_TEXT(reply, DEV_NAME, config->name);
	}
	return start;
}

void sv_nldev_end(struct sv_nldev_reply *reply, size_t start, const struct nlmsghdr *request,
		  uint16_t type)
{
	bool is_part = (request->nlmsg_flags & NLM_F_DUMP) && type != NLMSG_ERROR;
	const struct nlmsghdr header = {
		.nlmsg_len = (uint32_t)(reply->size - start),
		.nlmsg_type = type,
		.nlmsg_flags = is_part ? NLM_F_MULTI : 0,
		.nlmsg_seq = request->nlmsg_seq,
	};

	if (!reply->failed)
		memcpy(reply->bytes + start, &header, sizeof(header));
}

size_t sv_nldev_begin_nest(struct sv_nldev_reply *reply)
{
	size_t start = reply->size;

	sv_nldev_append(reply, &(struct nlattr){ 0 }, NLA_HDRLEN);
	return start;
}

void sv_nldev_end_nest(struct sv_nldev_reply *reply, size_t start, uint16_t type)
{
	const struct nlattr header = { (uint16_t)(reply->size - start), type };

	if (!reply->failed)
		memcpy(reply->bytes + start, &header, sizeof(header));
}
