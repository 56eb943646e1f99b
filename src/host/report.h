/*
 * What the command line asks of a process, and what the process answers.
 *
 * The caller writes its question into a memfd and passes that with its greeting. The process
 * appends its answer, as records, and hangs up. So it never waits for the caller, and a caller that
 * gives up withdraws its question by emptying the file.
 */
#ifndef SV_HOST_REPORT_H
#define SV_HOST_REPORT_H

#include "config/config.h"
#include "explain/counter.h"

#define SV_REPORT_WORD 24
#define SV_REPORT_TEXT 1024

enum sv_question_type {
	SV_ASK_STATUS = 1,
	SV_ASK_INJECT,
	SV_ASK_PUBLISH, /* Add to the host's totals: see host/totals.h. */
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
};

struct sv_cq_record {
	uint32_t handle;
	uint32_t entries;
	uint32_t capacity;
	uint32_t armed;
	uint32_t overrun;
	uint32_t unacknowledged;
};

struct sv_srq_record {
	uint32_t handle;
	uint32_t receives;
	uint32_t max_receives;
	uint32_t limit;
};

struct sv_region_record {
	uint64_t address;
	uint64_t length;
	uint32_t key;
	uint32_t access;
};

/* A listener or a connection. */
struct sv_cm_id_record {
	uint32_t qp_number;
	uint32_t unread_events;
	char state[SV_REPORT_WORD];
	char space[SV_REPORT_WORD];
	char address[3 * SV_REPORT_WORD];
	char peer[3 * SV_REPORT_WORD];
};

struct sv_fault_record {
	uint64_t strikes;
	char rule[SV_TEXT_SIZE];
};

struct sv_end_record {
	uint64_t seed;
	char error[SV_REPORT_TEXT]; /* Empty on success. */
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

/* Copies the next record into `record`, which has `room`, and returns its type; 0 at the end. */
enum sv_record_type sv_report_next(const struct sv_report *report, size_t *offset, void *record,
				   size_t room);

#endif
