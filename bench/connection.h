/* RC queue pairs between forked processes, with just enough traffic for the scale benchmarks. */
#ifndef BENCH_CONNECTION_H
#define BENCH_CONNECTION_H

#include <infiniband/verbs.h>
#include <sys/types.h>

#define NODE_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)

/* One process's share of the device. All of its QPs use one CQ and one message buffer. */
struct node {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	union ibv_gid gid; /* These two are what its QPs connect to, and with. */
	enum ibv_mtu mtu;
	uint64_t message;
};

/* A child process that echoes messages, and the parent's QP to it. */
struct peer {
	pid_t pid;
	int control;
	struct ibv_qp *qp;
};

void node_open(struct node *node);
struct ibv_qp *node_create_qp(struct node *node, uint32_t depth);
void node_connect_qp(struct node *node, struct ibv_qp *qp, uint32_t remote_qpn);
/* Of the message buffer. The SEND is signaled. */
void node_post_receive(struct node *node, struct ibv_qp *qp);
void node_post_send(struct node *node, struct ibv_qp *qp);

/* Forks a peer that echoes the given number of messages, and then sleeps until it is stopped. */
void peer_start(struct peer *peer, struct node *node, size_t echoes);
void peer_round_trip(struct peer *peer, struct node *node);
void peer_stop(struct peer *peer);

#endif
