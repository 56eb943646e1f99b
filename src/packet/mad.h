/* The connection manager's datagrams: InfiniBand management datagrams (MADs) of the CM class. */
#ifndef SV_PACKET_MAD_H
#define SV_PACKET_MAD_H

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SV_MAD_SIZE 256
#define SV_MAD_MAX_PRIVATE_DATA 224
#define SV_MAD_INFO_SIZE 72

/* Attribute ids. */
enum sv_mad_kind {
	SV_MAD_REQ = 0x10,
	SV_MAD_MRA,
	SV_MAD_REJ,
	SV_MAD_REP,
	SV_MAD_RTU,
	SV_MAD_DREQ,
	SV_MAD_DREP,
	SV_MAD_SIDR_REQ,
	SV_MAD_SIDR_REP,
};

/* What an MRA or a REJ answers. */
enum sv_mad_subject {
	SV_MAD_ABOUT_REQ,
	SV_MAD_ABOUT_REP,
	SV_MAD_ABOUT_OTHER,
};

enum sv_mad_transport {
	SV_MAD_RC = 0,
	SV_MAD_UC = 1,
	SV_MAD_EXTENDED = 3,
};

/* The one extended transport. */
#define SV_MAD_XRC 1

enum sv_reject_reason {
	SV_REJECT_TIMEOUT = 4,
	SV_REJECT_INVALID_ID = 6,
	SV_REJECT_NO_LISTENER = 8, /* "Invalid service ID" */
	SV_REJECT_INVALID_TRANSPORT = 9,
	SV_REJECT_STALE = 10,
	SV_REJECT_INVALID_MTU = 26,
	SV_REJECT_CONSUMER = 28,
	SV_REJECT_VENDOR_OPTION = 35,
};

enum sv_sidr_status {
	SV_SIDR_SUCCESS,
	SV_SIDR_NO_LISTENER,
	SV_SIDR_REJECTED,
};

/*
 * Any CM datagram, seen from its sender. Fields that its kind lacks are zero. A timeout is an
 * exponent: 4.096 us << timeout.
 */
struct sv_mad {
	uint32_t kind;
	uint64_t transaction;
	uint32_t local_id;  /* In a SIDR_REQ, the request id. */
	uint32_t remote_id; /* In a SIDR_REP, the request id. */
	uint64_t service_id;
	uint64_t guid;

	uint32_t qp_number;
	uint32_t eec_number; /* In the REP of an XRC target, its QP number. */
	uint32_t qkey;
	uint32_t pkey;
	uint32_t psn; /* The first that the sender expects to receive. */
	uint32_t transport;
	uint32_t extended_transport;
	uint32_t responder_resources;
	uint32_t initiator_depth;
	uint32_t flow_control;
	uint32_t retry_count;
	uint32_t rnr_retry_count;
	uint32_t srq;
	uint32_t ack_delay;
	uint32_t vendor_id; /* These two negotiate enhanced connection establishment. */
	uint32_t vendor_options;

	uint32_t remote_timeout;
	uint32_t local_timeout;
	uint32_t max_retries;

	/* The primary path of a REQ. */
	union ibv_gid local_gid;
	union ibv_gid remote_gid;
	uint32_t local_lid;
	uint32_t remote_lid;
	uint32_t mtu;
	uint32_t flow_label;
	uint32_t rate;
	uint32_t traffic_class;
	uint32_t hop_limit;
	uint32_t sl;
	uint32_t subnet_local;
	uint32_t ack_timeout;

	uint32_t subject;
	uint32_t service_timeout;
	uint32_t status; /* A REJ's reason, or a SIDR_REP's status. */
	uint32_t info_length;
	uint8_t info[SV_MAD_INFO_SIZE];
	uint8_t private_data[SV_MAD_MAX_PRIVATE_DATA];
};

/* `mad->kind` must be valid. */
void sv_mad_encode(const struct sv_mad *mad, uint8_t to[SV_MAD_SIZE]);
/* False unless the bytes are a CM datagram of a known kind and version. */
bool sv_mad_decode(struct sv_mad *mad, const uint8_t *from, size_t size);

/* Such as "REQ". */
const char *sv_mad_name(enum sv_mad_kind kind);
size_t sv_mad_private_size(enum sv_mad_kind kind);

/* Whether it opens an exchange, and so is addressed to a service and not to an id. */
static inline bool sv_mad_is_request(const struct sv_mad *mad)
{
	return mad->kind == SV_MAD_REQ || mad->kind == SV_MAD_SIDR_REQ;
}

/* Connecting by IP address (annex A11) begins a request's private data with this header. */
#define SV_IP_HEADER_SIZE 36

struct sv_ip_header {
	union ibv_gid source; /* IPv4 as mapped addresses. */
	union ibv_gid destination;
	uint16_t source_port;
};

void sv_ip_header_encode(const struct sv_ip_header *header, uint8_t to[SV_IP_HEADER_SIZE]);
bool sv_ip_header_decode(struct sv_ip_header *header, const uint8_t from[SV_IP_HEADER_SIZE]);

static inline uint64_t sv_service_id(uint16_t port_space, uint16_t port)
{
	return (uint64_t)port_space << 16 | port;
}

#endif
