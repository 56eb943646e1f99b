/* One end of a connection: a device with a QP and all it needs, and short ways to post to it. */
#ifndef TESTS_SUPPORT_SIDE_H
#define TESTS_SUPPORT_SIDE_H

#include "support/expect.h"

#define SIDE_QKEY 0x11223344
#define SIDE_IMMEDIATE 0xa1b2c3d4 /* in host order */
#define SIDE_MAX_SGE 8
#define SIDE_MAX_INLINE 256
#define GRH_SIZE 40
#define REMOTE_ACCESS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define FULL_ACCESS (IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS)

/* Zero always means the default. */
struct side_options {
	enum ibv_qp_type type; /* RC. XRC_SEND also makes an XRCD, a receive QP and an SRQ */
	uint32_t depth;	       /* of each queue: 64 */
	size_t size;	       /* of the buffer: 64 KiB */
	int access;	       /* of the buffer: FULL_ACCESS */
	int device;	       /* its place in the list */
	int gid_index;
	uint64_t send_ops; /* IBV_QP_EX_WITH_*, for ibv_qp_to_qp_ex() */
	bool srq;
	bool channel; /* a completion channel for both CQs */
	bool signal_all;
	bool without_inline;
};

/* What the other end needs to know. */
struct address {
	union ibv_gid gid;
	uint64_t buffer;
	uint32_t rkey;
	uint32_t qp_num;
	uint32_t xrc_qp_num;
	uint32_t srq_num;
	uint32_t psn;
	uint16_t lid;
};

struct side {
	struct side_options options; /* with the defaults filled in */
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq;
	struct ibv_cq *recv_cq;
	struct ibv_xrcd *xrcd;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_qp *xrc_qp; /* the receiving one */
	struct ibv_ah *ah;     /* to the other end, for UD */
	struct ibv_mr *mr;
	uint8_t *buffer; /* zeroed, page-aligned */
	struct address local;
	struct address remote;
};

/* The first device. It is closed when the scenario ends, unless close_device() came first. */
struct ibv_context *open_device(void);
struct ibv_context *open_device_at(int index);
void close_device(struct ibv_context *context);
/* Whether local peers are reached through shared memory, not UDP. */
bool over_shared_memory(void);
/* Zeroed pages. */
void *map_pages(size_t size);

/* Leaves the QP in RESET. Options may be NULL. */
void side_open(struct side *side, const struct side_options *options);
/* Moves an unconnected XRC side's SRQ and receive QP into this domain. */
void side_join_domain(struct side *side, struct ibv_xrcd *xrcd);
/* Replaces the QP by one in RESET, built on the PD, CQs and SRQ that the side now names. */
void side_renew_qp(struct side *side);
/* Trades addresses with a peer that does the same. */
void side_meet(struct side *side, int rank);
/* Meets the peer, goes to RTS and waits until the peer is there too. */
void side_connect(struct side *side, int rank);
/* The same after side_meet(), with attributes of the caller's choice. */
void side_connect_with(struct side *side, int rank, const struct ibv_qp_attr *attr);
/* In a scenario of two: side_open(), then side_connect() to the other. */
void side_open_connected(struct side *side, const struct side_options *options);
/* Connects two sides of one process. */
void side_join(struct side *a, struct side *b);
/* Connects the QP to itself. */
void side_loop(struct side *side);
void side_open_looped(struct side *side, const struct side_options *options);
/* Another QP, in RESET, on the same PD, CQs, SRQ and buffer. Only its QP is its own. */
struct side side_sibling(const struct side *side);
/* Destroys every object that is not NULL, and closes the device. */
void side_close(struct side *side);

/* Attributes for every transition towards side->remote: patient timers, MTU 1024, all rights. */
struct ibv_qp_attr side_attr(const struct side *side);
/* The attributes that a QP needs to enter INIT, RTR or RTS from the state before. */
int required_mask(enum ibv_qp_type type, enum ibv_qp_state state);
/* Takes a QP from where it is, at most RTR, through each state up to the given one. */
void qp_advance(struct ibv_qp *qp, const struct ibv_qp_attr *attr, enum ibv_qp_state state);
/* A transition that needs no attribute. */
void qp_move(struct ibv_qp *qp, enum ibv_qp_state state);
struct ibv_qp_attr qp_query(struct ibv_qp *qp);

struct ibv_sge side_sge(const struct side *side, size_t offset, uint32_t length);
/* A signaled request with one SGE, aimed at this offset of the remote buffer if it names memory. */
struct ibv_send_wr side_wr(const struct side *side, enum ibv_wr_opcode opcode, uint64_t wr_id,
			   struct ibv_sge *sge, size_t remote_offset);
void post_wr(const struct side *side, struct ibv_send_wr *wr);
/* Posts side_wr() with the same offset in both buffers. */
void post_send(const struct side *side, enum ibv_wr_opcode opcode, uint64_t wr_id, size_t offset,
	       uint32_t length);
/* These go to the SRQ if there is one. */
void post_recv(const struct side *side, uint64_t wr_id, size_t offset, uint32_t length);
void post_recv_list(const struct side *side, uint64_t wr_id, struct ibv_sge *sges, int count);

#endif
