/* The device's counters, under the names that Linux's sysfs gives them where it has one. */
#ifndef SV_EXPLAIN_COUNTER_H
#define SV_EXPLAIN_COUNTER_H

#define SV_COUNTERS(COUNTER)                                  \
	COUNTER(SENT_PACKETS, "sent_pkts")                    \
	COUNTER(SENT_BYTES, "sent_bytes")                     \
	COUNTER(RECEIVED_PACKETS, "rcvd_pkts")                \
	COUNTER(RECEIVED_BYTES, "rcvd_bytes")                 \
	COUNTER(DUPLICATE_REQUEST, "duplicate_request")       \
	COUNTER(OUT_OF_SEQUENCE, "out_of_sequence")           \
	COUNTER(OUT_OF_BUFFER, "out_of_buffer")               \
	COUNTER(SEQUENCE_NAK, "packet_seq_err")               \
	COUNTER(IMPLIED_NAK, "implied_nak_seq_err")           \
	COUNTER(RNR_NAK, "rnr_nak_retry_err")                 \
	COUNTER(ACK_TIMEOUT, "local_ack_timeout_err")         \
	COUNTER(EARLY_RETRANSMIT, "roce_adp_retrans")         \
	COUNTER(REQUESTER_ERROR, "req_cqe_error")             \
	COUNTER(RESPONDER_ERROR, "resp_cqe_error")            \
	COUNTER(STALE_RESPONSE, "stale_response")             \
	COUNTER(MISADDRESSED, "misaddressed_pkts")            \
	COUNTER(MALFORMED, "malformed_pkts")                  \
	COUNTER(BAD_PKEY, "bad_pkey_pkts")                    \
	COUNTER(BAD_QKEY, "bad_qkey_pkts")                    \
	COUNTER(SEND_DISCARDS, "xmit_discards")               \
	COUNTER(REFUSED_PEERS, "refused_peers")               \
	COUNTER(CQ_OVERRUN, "cq_overruns")                    \
	COUNTER(BAD_ICRC, "rx_icrc_errors")                   \
	COUNTER(UDP_SENT_PACKETS, "udp_sent_pkts")            \
	COUNTER(UDP_RECEIVED_PACKETS, "udp_rcvd_pkts")        \
	COUNTER(UDP_FORWARDED, "udp_forwarded_pkts")          \
	COUNTER(CM_SENT, "cm_sent_msgs")                      \
	COUNTER(CM_RECEIVED, "cm_rcvd_msgs")                  \
	COUNTER(CM_RETRIES, "cm_retries")                     \
	COUNTER(CM_DUPLICATES, "cm_duplicates")               \
	COUNTER(CM_BACKLOG_DROPS, "cm_backlog_drops")         \
	COUNTER(CM_BAD_COMMANDS, "cm_bad_commands")           \
	COUNTER(CM_MALFORMED, "cm_malformed")                 \
	COUNTER(OVERSIZED, "oversized_msgs")                  \
	COUNTER(MARKED_PACKETS, "np_ecn_marked_roce_packets") \
	COUNTER(CNP_SENT, "np_cnp_sent")                      \
	COUNTER(CNP_HANDLED, "rp_cnp_handled")                \
	COUNTER(CNP_IGNORED, "rp_cnp_ignored")                \
	COUNTER(LINK_DOWNED, "link_downed")

enum sv_counter {
#define COUNTER(constant, name) SV_COUNTER_##constant,
	SV_COUNTERS(COUNTER)
#undef COUNTER
	SV_COUNTER_COUNT
};

const char *sv_counter_name(enum sv_counter counter);

#endif
