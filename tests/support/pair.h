/* The commonest scenario: a requester and a responder, and the checks that both take part in. */
#ifndef TESTS_SUPPORT_PAIR_H
#define TESTS_SUPPORT_PAIR_H

#include "support/side.h"

enum {
	REQUESTER,
	RESPONDER
};

/* One scenario of two for each QP type, which is its parameter. */
#define FOR_RELIABLE(function) \
	SCENARIO_WITH(function, 2, IBV_QPT_RC), SCENARIO_WITH(function, 2, IBV_QPT_XRC_SEND)
#define FOR_CONNECTED(function) FOR_RELIABLE(function), SCENARIO_WITH(function, 2, IBV_QPT_UC)
#define FOR_ALL_TYPES(function) FOR_CONNECTED(function), SCENARIO_WITH(function, 2, IBV_QPT_UD)

/* About 4 ms, for tests that wait for the retries to run out. */
#define HASTY_TIMEOUT 10

/* Opens and connects a side of the type that is the scenario's parameter. */
void pair_open(struct side *side);
/* Opens a side and meets the other. Returns attributes to adjust and give to pair_connect(). */
struct ibv_qp_attr pair_prepare(struct side *side, const struct side_options *options);
void pair_connect(struct side *side, const struct ibv_qp_attr *attr);
/* Those two, with HASTY_TIMEOUT. */
void pair_open_hastily(struct side *side, const struct side_options *options);
/* Takes the QPs through RESET and connects them again, as after an error. */
void pair_reconnect(struct side *side);

/* Two new RC QPs on the side, connected to each other. Returns one; the other only responds. */
struct side pair_within(const struct side *side);

/* The QP that takes this side's incoming requests. */
struct ibv_qp *responding_qp(const struct side *side);
/* What precedes the payload in a receive buffer. */
uint32_t receive_header_size(const struct side *side);

/* Both peers call this. The requester sends a patterned message; both check all about it. */
void expect_send_works(const struct side *side, uint32_t length);
/* The same for a side that is connected to itself. */
void expect_loop_works(const struct side *side);

#endif
