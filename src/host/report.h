/*
 * What the command line asks of a process, and what the process answers.
 *
 * The caller writes its question into a memfd and passes that with its greeting. The process
 * appends its answer, as records, and hangs up. So it never waits for the caller, and a caller that
 * gives up withdraws its question by emptying the file.
 */
#ifndef SV_HOST_REPORT_H
#define SV_HOST_REPORT_H

#include <sys/socket.h>

#include "config/config.h"
#include "host/totals.h"

#define SV_REPORT_WORD 24
#define SV_REPORT_TEXT 1024

enum sv_question_type {
	SV_ASK_STATUS = 1,
	SV_ASK_INJECT,
	SV_ASK_PUBLISH, /* Add to the host's totals: see host/totals.h. */
	/* Take up the board, list the faults, and say whether `rules` could be added. */
	SV_ASK_FOLLOW,
	SV_ASK_CLEAR, /* `rules` is a rule's number, or empty for all. */
};

struct sv_question {
	uint32_t type;
	char rules[SV_REPORT_TEXT];
};

enum sv_record_type {
	SV_RECORD_PROCESS = 1,
	SV_RECORD_QP,
	SV_RECORD_CQ,
	SV_RECORD_SRQ,
	SV_RECORD_REGION,
	SV_RECORD_LISTENER,
	SV_RECORD_CONNECTION,
	SV_RECORD_FAULT,
	SV_RECORD_DEVICE, /* Precedes the device's QPs, CQs, SRQs and regions. */
	SV_RECORD_END,	  /* The last of every answer. */
	SV_RECORD_CONTEXT,
	SV_RECORD_PD,
};

/* Precedes each record. */
struct sv_record_header {
	uint32_t type;
	uint32_t size;
};

struct sv_process_record {
	uint64_t time; /* CLOCK_MONOTONIC */
	uint32_t pid;  /* In its own namespace. */
	char name[SV_REPORT_WORD];
};

struct sv_device_record {
	uint32_t port_active;
	char name[IBV_SYSFS_NAME_MAX];
	union ibv_gid gid;
	uint64_t counters[SV_COUNTER_COUNT];
	char totals_name[SV_TOTALS_NAME_SIZE]; /* Tells the devices of different hosts apart. */
	uint32_t is_removed;
};

struct sv_qp_record {
	uint32_t number;
	uint32_t type;
	uint32_t state;
	uint32_t is_connected;
	uint32_t peer_number;
	uint32_t peer_is_local;
	union ibv_gid peer_gid;
	uint32_t sends;	     /* Posted and not completed. */
	uint32_t send_slots; /* Those, and the ones that no polled completion has covered. */
	uint32_t max_sends;
	uint32_t receives; /* In its SRQ, if it has one. */
	uint32_t max_receives;
	uint32_t send_cq; /* These three are handles, or 0. */
	uint32_t recv_cq;
	uint32_t srq;
	uint32_t retries;
	uint32_t rnr_retries;
	uint64_t sent_messages;
	uint64_t sent_bytes;
	uint64_t received_messages;
	uint64_t received_bytes;
	char waiting[2 * SV_REPORT_WORD]; /* What the oldest send waits for, or empty. */
	uint32_t error_cause;
	char error[SV_TEXT_SIZE];
	uint32_t pd;
	uint32_t send_psn;
	uint32_t receive_psn;
};

/* A context or a PD. */
struct sv_handle_record {
	uint32_t handle;
	uint32_t users;
};

struct sv_cq_record {
	uint32_t handle;
	uint32_t entries;
	uint32_t capacity;
	uint32_t armed;
	uint32_t overrun;
	uint32_t unacknowledged;
	uint32_t users;
};

struct sv_srq_record {
	uint32_t handle;
	uint32_t receives;
	uint32_t max_receives;
	uint32_t limit;
	uint32_t pd;
	uint32_t type;
};

struct sv_region_record {
	uint64_t address;
	uint64_t length;
	uint32_t key;
	uint32_t access;
	uint32_t handle;
	uint32_t pd;
};

/* A listener or a connection. */
struct sv_cm_id_record {
	uint32_t qp_number;
	uint32_t unread_events;
	char state[SV_REPORT_WORD];
	char space[SV_REPORT_WORD];
	char address[3 * SV_REPORT_WORD];
	char peer[3 * SV_REPORT_WORD];
	uint32_t handle;
	uint32_t devices; /* Bit N: it is bound to, or listens on, device N. */
	uint32_t port_space;
	uint32_t qp_type;
	uint32_t kernel_state; /* As Linux numbers it. */
	struct sockaddr_storage source;
	struct sockaddr_storage destination;
};

struct sv_fault_record {
	uint64_t strikes;
	char rule[SV_TEXT_SIZE];
	uint32_t number;
	uint32_t is_shared;
	char state[SV_REPORT_WORD];
};

struct sv_end_record {
	uint64_t seed;
	char error[SV_REPORT_TEXT]; /* Empty on success. */
	/* Releases that cannot clear a rule leave the rest out. */
	uint32_t can_clear;
	uint32_t last_number; /* The highest that a rule of the process has had. */
	uint32_t room;	      /* For more rules. */
	uint32_t unaimed;     /* Bit N: it lacks the device or QP that the Nth rule names. */
	uint32_t cleared;
	uint64_t edition; /* Of the board, as it last read it. */
};

union sv_any_record {
	struct sv_process_record process;
	struct sv_device_record device;
	struct sv_qp_record qp;
	struct sv_handle_record handle;
	struct sv_cq_record cq;
	struct sv_srq_record srq;
	struct sv_region_record region;
	struct sv_cm_id_record id;
	struct sv_fault_record fault;
	struct sv_end_record end;
};

/* An answer being written. All zeroes is an empty one. */
struct sv_report {
	char *bytes;
	size_t size;
	size_t room;
	bool failed; /* For want of memory. */
};

/* Returns the file in which the answer will follow the question, or -1 with errno. */
int sv_question_put(int connection, const struct sv_question *question);
/* False if the file is not a memfd, or the question was withdrawn. */
bool sv_question_take(int file, struct sv_question *question);
/* Writes the answer behind the question, and frees it. */
void sv_report_deliver(struct sv_report *report, int file);

void sv_report_add(struct sv_report *report, enum sv_record_type type, const void *record,
		   size_t size);

#define SV_REPORT_ADD(report, type, record) sv_report_add(report, type, &(record), sizeof(record))
#define SV_SET_TEXT(array, text) (void)snprintf(array, sizeof(array), "%s", text)

/* Copies the next record into `record`, which has `room`, and returns its type; 0 at the end. */
enum sv_record_type sv_report_next(const struct sv_report *report, size_t *offset, void *record,
				   size_t room);

#endif
