/*
 * A process's fault rules, and the choice of what each strikes.
 *
 * A choice depends only on the seed, the rule's number, the QP's place in the order of creation
 * and how many candidates that QP has had. QP numbers, time and other QPs play no part.
 */
#ifndef SV_TAP_FAULTS_H
#define SV_TAP_FAULTS_H

#include "config/config.h"
#include "packet/route.h"
#include "tap/rule.h"

struct sv_fault {
	struct sv_rule rule;
	uint32_t number; /* The user's name for it. */
	uint32_t serial; /* Never the same twice in a process; 0 in a place that is free. */
	uint64_t start;	 /* When it first comes into force. */
	uint64_t strikes;
	uint64_t rounds; /* Of an event: how many of its periods have been dealt with. */
	bool late;	 /* Added to a process that already had QPs. */
	bool is_shared;	 /* From `inject --all`. */
	/* Of a link: when it will have sent all that it has, by device, outwards and inwards. */
	uint64_t idle_at[SV_MAX_DEVICES][2];
};

struct sv_faults {
	const struct sv_log *log; /* Its journal hears of strikes. May be NULL. */
	uint64_t seed;
	unsigned int kinds; /* Bit N is set if there is a rule of enum sv_fault_kind N. */
	uint32_t places;    /* Bit N is set if list[N] is in use. */
	uint32_t last_number;
	uint32_t last_serial;
	struct sv_fault list[SV_MAX_RULES];
};

/* Declares `item` for each fault whose place's bit is in `set`. */
#define sv_for_each_fault_in(item, faults, set)                                         \
	for (uint32_t item##_rest = (set); item##_rest; item##_rest &= item##_rest - 1) \
		for (__typeof__(&(faults)->list[0]) item =                              \
			     &(faults)->list[__builtin_ctz(item##_rest)];               \
		     item; item = NULL)
#define sv_for_each_fault(item, faults) sv_for_each_fault_in(item, faults, (faults)->places)

/*
 * How many candidates each rule has had from one QP. Requests and responses, and the two
 * directions, are drawn apart, since how they interleave depends on the peer.
 */
struct sv_tally {
	uint32_t qp_number;
	uint32_t qp_ordinal;
	struct {
		uint32_t serial; /* Of the rule that was counted for. */
		uint64_t candidates[4];
	} places[SV_MAX_RULES];
};

/* What rules are asked about: a packet, a completion or a call. */
struct sv_candidate {
	struct sv_tally *tally;
	const char *device;	      /* Its name, or NULL for a call that concerns none. */
	const union ibv_gid *peer;    /* Or NULL. */
	const struct sv_route *route; /* These two are a packet's. */
	uint8_t opcode;
	bool is_inbound;
	bool is_passive; /* A response, or a receive's completion. */
	const struct sv_failable *call;
};

/* How many more rules there is room for, where those that are over give way. */
unsigned int sv_faults_room(const struct sv_faults *faults, uint64_t now);
/*
 * Adds a rule as from the time `added`, with the next number if `number` is 0. A rule that has
 * that number already gets the next. NULL if there is no room.
 */
struct sv_fault *sv_faults_add(struct sv_faults *faults, const struct sv_rule *rule,
			       uint32_t number, uint64_t added, uint64_t now);
void sv_faults_remove(struct sv_faults *faults, struct sv_fault *fault);

bool sv_fault_is_in_force(const struct sv_fault *fault, uint64_t now);
/* Whether it will never strike again. */
bool sv_fault_is_over(const struct sv_fault *fault, uint64_t now);
void sv_faults_count_strike(const struct sv_faults *faults, struct sv_fault *fault);

/* The places of the rules in force that select a packet. This counts nothing. */
uint32_t sv_faults_select_packet(const struct sv_faults *faults, const struct sv_candidate *packet,
				 uint64_t now);
/* Counts a candidate for each of those, and returns the places of all that strike it. */
uint32_t sv_faults_strike_packet(struct sv_faults *faults, const struct sv_candidate *packet,
				 uint64_t now);
/* The same, but a completion or a call can fail in one way only: that of the first rule. */
struct sv_fault *sv_faults_strike_completion(struct sv_faults *faults,
					     const struct sv_candidate *completion, uint64_t now);
struct sv_fault *sv_faults_strike_call(struct sv_faults *faults, const struct sv_candidate *call,
				       uint64_t now);

/* From 0 up to 1, for the packet that the rule has struck last. */
double sv_faults_draw(const struct sv_faults *faults, const struct sv_fault *fault,
		      const struct sv_candidate *packet);

static inline bool sv_faults_have(const struct sv_faults *faults, enum sv_fault_kind kind)
{
	return faults->kinds >> kind & 1;
}

static inline bool sv_faults_fail_devices(const struct sv_faults *faults)
{
	return sv_faults_have(faults, SV_FAULT_DEVICE_FATAL) ||
	       sv_faults_have(faults, SV_FAULT_DEVICE_REMOVAL);
}

static inline bool sv_faults_fail_calls(const struct sv_faults *faults)
{
	return sv_faults_have(faults, SV_FAULT_CALL) || sv_faults_fail_devices(faults);
}

static inline bool sv_faults_touch_packets(const struct sv_faults *faults)
{
	return faults->kinds & ((2U << SV_FAULT_LINK) - 1);
}

#endif
