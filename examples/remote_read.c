/*
 * A server that publishes TEXT until it is killed, and a client that READs and prints it. The
 * address and key travel as private data, and the server takes no part in the transfer.
 */
#include <endian.h>
#include <err.h>
#include <softverbs/endpoint.h>
#include <stdio.h>
#include <string.h>

#define TIMEOUT_MS 10000
#define LONGEST_TEXT (1 << 20)

struct advert {
	__be64 addr;
	__be32 rkey;
	__be32 length;
};

static int welcome(struct sve_endpoint *client, char *text)
{
	/* The region is the endpoint's, so the key is revoked when the client leaves. */
	struct ibv_mr *mr = sve_register(client, text, strlen(text) + 1, IBV_ACCESS_REMOTE_READ);

	if (!mr)
		return -1;

	const struct advert advert = { .addr = htobe64((uintptr_t)text),
				       .rkey = htobe32(mr->rkey),
				       .length = htobe32((uint32_t)strlen(text)) };

	return sve_accept(client, &advert, sizeof(advert));
}

static int publish(struct sve_group *group, const char *address, char *text)
{
	struct sve_listener *listener = sve_listen(group, address, NULL);
	char bound[SVE_ADDRESS_SIZE];
	struct sve_event event;

	if (!listener || !sve_format_address(sve_listener_address(listener), bound, sizeof(bound)))
		return -1;
	warnx("listening on %s", bound);
	while (sve_poll(group, &event, 1, -1) == 1) {
		if (event.type == SVE_EVENT_CONNECT_REQUEST && welcome(event.endpoint, text)) {
			warnx("%s", sve_last_error());
			sve_close(event.endpoint);
		} else if (event.type == SVE_EVENT_DISCONNECTED) {
			sve_close(event.endpoint);
		} else if (event.type == SVE_EVENT_ERROR) {
			warnx("%s", event.message);
		}
	}
	return -1;
}

static struct advert advert_of(const struct sve_endpoint *server, const char *address)
{
	struct advert advert = { 0 };
	size_t size;
	const void *data = sve_endpoint_private_data(server, &size);

	if (size >= sizeof(advert))
		memcpy(&advert, data, sizeof(advert));
	if (!advert.addr || be32toh(advert.length) > LONGEST_TEXT)
		errx(1, "%s did not offer a text to read", address);
	return advert;
}

static int fetch(struct sve_group *group, const char *address)
{
	struct sve_endpoint *server = sve_resolve(group, address, NULL, TIMEOUT_MS);
	struct sve_event event;

	if (!server || sve_connect(server, NULL, 0, TIMEOUT_MS))
		return -1;

	const struct advert advert = advert_of(server, address);
	const uint32_t length = be32toh(advert.length);
	/* iWARP needs REMOTE_WRITE on the buffer that a READ fills. */
	struct ibv_mr *copy =
		sve_alloc(server, length + 1, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

	if (!copy || sve_read(server, sve_slice(copy, 0, length), be64toh(advert.addr),
			      be32toh(advert.rkey), NULL))
		return -1;
	if (sve_poll(group, &event, 1, TIMEOUT_MS) != 1)
		errx(1, "no answer from %s", address);
	if (event.error)
		errx(1, "%s", event.message);
	if (puts(copy->addr) < 0 || fflush(stdout))
		err(1, "cannot print the text");
	return 0;
}

int main(int argc, char **argv)
{
	const bool server = argc == 4 && !strcmp(argv[1], "--listen");
	const bool client = argc == 3 && !strcmp(argv[1], "--connect");

	if (!server && !client)
		errx(2, "usage: remote_read --listen ADDR:PORT TEXT, or --connect ADDR:PORT");

	struct sve_group *group = sve_group_create(NULL);

	if (!group)
		errx(1, "%s", sve_last_error());

	int result = server ? publish(group, argv[2], argv[3]) : fetch(group, argv[2]);

	if (sve_group_close(group) || result)
		errx(1, "%s", sve_last_error());
	return 0;
}
