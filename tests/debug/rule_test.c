/* Fault rules: what is accepted, what each error says, and how choices follow from the seed. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/clock.h"
#include "packet/packet.h"
#include "tap/faults.h"

#define SEND (SV_SERVICE_RC | SV_OP_SEND_ONLY)
#define ACK (SV_SERVICE_RC | SV_OP_ACK)

static struct sv_rule parsed(const char *text)
{
	struct sv_rule_error error;
	struct sv_rule rule;

	if (sv_rules_parse(&rule, 1, text, &error) != 1)
		fail_msg("%s", error.text);
	return rule;
}

static struct sv_faults faults_of(const char *text, uint64_t seed)
{
	struct sv_faults faults = { .seed = seed };
	struct sv_rule rules[SV_MAX_RULES];
	struct sv_rule_error error;
	int count = sv_rules_parse(rules, SV_MAX_RULES, text, &error);

	assert_true(count > 0);
	for (int i = 0; i < count; i++)
		assert_non_null(sv_faults_add(&faults, &rules[i], 0, 0, 0));
	return faults;
}

static union ibv_gid gid_of(const char *text)
{
	union ibv_gid gid;

	assert_true(sv_gid_from_text(&gid, text));
	return gid;
}

/* Of a packet between soft0, at 10.0.0.1, and 10.0.0.2. */
static uint32_t strike(struct sv_faults *faults, struct sv_tally *tally, uint8_t opcode,
		       bool is_inbound, uint64_t now)
{
	const union ibv_gid ends[] = { gid_of("10.0.0.1"), gid_of("10.0.0.2") };
	const struct sv_route route = { .sgid = ends[is_inbound], .dgid = ends[!is_inbound] };
	const struct sv_candidate packet = {
		tally, "soft0", &ends[1], &route, opcode, is_inbound, .is_passive = opcode == ACK
	};

	return sv_faults_strike_packet(faults, &packet, now);
}

/* Bit N says whether the QP's Nth next SEND is struck. */
static uint64_t next_choices(struct sv_faults *faults, struct sv_tally *tally)
{
	uint64_t struck = 0;

	for (int i = 0; i < 64; i++)
		struck |= (uint64_t)(strike(faults, tally, SEND, false, 0) != 0) << i;
	return struck;
}

static uint64_t choices(const char *text, uint64_t seed, uint32_t number, uint32_t ordinal)
{
	struct sv_faults faults = faults_of(text, seed);

	return next_choices(&faults,
			    &(struct sv_tally){ .qp_number = number, .qp_ordinal = ordinal });
}

static void values_are_read_in_each_of_their_forms(void **state)
{
	(void)state;
	assert_true(parsed("drop").probability == 1);
	assert_true(parsed("drop:p=0.25").probability == 0.25);
	assert_true(parsed("drop:p=25%").probability == 0.25);
	assert_true(parsed("drop:p=5e-1").probability == 0.5);
	assert_int_equal(parsed(" reorder: qp = 0x2a0011 , nth=3").qp_number, 0x2a0011);
	assert_int_equal(parsed("corrupt:qp=@2").qp_ordinal, 2);
	assert_int_equal(parsed("duplicate:opcode=ack").opcodes, 1U << SV_OP_ACK);
	assert_int_equal(parsed("drop:opcode=0x64").opcodes, 1U << SV_OP_SEND_ONLY);
	assert_int_equal(parsed("drop:opcode=RDMA_WRITE").opcodes, 0x3f << SV_OP_WRITE_FIRST);
	assert_int_equal(parsed("link:rate=2.5 Gbit").rate, 2500000000);
	assert_int_equal(parsed("link:delay=2ms,queue=1MB").queue, 1 << 20);
	assert_int_equal(parsed("delay").duration, SV_MILLISECOND);
	assert_int_equal(parsed("port-down:after=1.5s,for=500ms").after, 1500 * SV_MILLISECOND);
	assert_int_equal(parsed("port-down:after=0").duration, SV_NEVER);
	assert_int_equal(parsed("call:verb=ibv_reg_mr,errno=ENOMEM").error, ENOMEM);
	assert_int_equal(parsed("call:verb=ibv_reg_mr,errno=22").error, EINVAL);
	assert_int_equal(parsed("completion:status=IBV_WC_REM_OP_ERR").status, IBV_WC_REM_OP_ERR);
	assert_int_equal(parsed("completion:status=12").status, IBV_WC_RETRY_EXC_ERR);
}

static void an_error_names_the_cause_and_the_valid_forms(void **state)
{
	static const char *const cases[][3] = {
		{ "dorp:p=1", "unknown kind 'dorp'", "device-fatal" },
		{ "drop:q=1", "unknown key 'q'", "p= nth= qp= opcode=" },
		{ "drop:errno=EIO", "unknown key 'errno'", "drop:p=0.01" },
		{ "drop:p", "p has no value", "drop:p=0.01" },
		{ "drop:p=1,p=0", "p is given twice", "drop:p=0.01" },
		{ "drop:p=1.5", "p must be", "from 0 to 1" },
		{ "drop:p=-0.1", "p must be", "from 0 to 1" },
		{ "drop:p=nan", "p must be", "from 0 to 1" },
		{ "drop:p=0.1x", "p must be", "from 0 to 1" },
		{ "drop:p=0.1,nth=2", "not both", "p= or nth=" },
		{ "drop:nth=0", "nth must be", "from 1" },
		{ "drop:nth=99999999999999999999", "nth must be", "from 1" },
		{ "drop:qp=0x1000000", "qp must be", "@N" },
		{ "drop:opcode=SEN", "unknown opcode", "ATOMIC_WRITE" },
		{ "drop:opcode=", "unknown opcode", "SEND_FIRST" },
		{ "call:nth=1", "verb= is missing", "call:verb=ibv_reg_mr" },
		{ "call:verb=ibv_reg", "'ibv_reg' is not a call", "ibv_reg_mr" },
		{ "call:verb=ibv_reg_mr,errno=ENOPE", "unknown errno", "ENOMEM" },
		{ "call:verb=ibv_reg_mr,errno=0", "unknown errno", "ENOMEM" },
		{ "completion:status=SUCCESS", "status must be", "GENERAL_ERR" },
		{ "port-down:after=2", "after must be", "500ms" },
		{ "port-down:for=9999999s", "for must be", "up to a day" },
		{ "partition:a=10.0.0.1", "b= is missing", "partition:a=" },
		{ "partition:a=10.0.0.1,b=10.0.0.256", "b must be", "IPv4 or IPv6" },
		{ "partition:a=::ffff:10.0.0.1,b=10.0.0.1", "same address", "partition:a=" },
		{ "link:rate=800", "rate must be", "800mbit" },
		{ "link:rate=100mbps", "rate must be", "mbit" },
		{ "link:rate=0mbit", "rate must be", "1kbit" },
		{ "link:queue=1MB", "give a rate=", "link:rate=800mbit" },
		{ "link:delay=1ms,queue=1GB", "queue must be", "128MB" },
		{ "drop:dir=up", "dir must be", "both" },
		{ "port-down:every=1s", "needs a shorter for=", "every=1s" },
		{ "port-down:for=1ns,every=2ns", "every must be", "1ms" },
		{ "delay:every=1s", "must be a count", "link:delay" },
		{ "port-down:peer=10.0.0.1", "unknown key 'peer'", "dev=" },
		{ "drop;device-fatal:for=1s", "'device-fatal:for=1s'", "takes after=" },
	};
	struct sv_rule rules[2];
	struct sv_rule_error error;

	(void)state;
	for (size_t i = 0; i < SV_COUNT_OF(cases); i++) {
		assert_int_equal(sv_rules_parse(rules, 2, cases[i][0], &error), -1);
		if (!strstr(error.text, cases[i][1]) || !strstr(error.text, cases[i][2]))
			fail_msg("%s", error.text);
	}
}

static void only_expired_rules_give_way(void **state)
{
	struct sv_faults faults = faults_of("drop:for=1s", 1);
	const struct sv_rule lasting = parsed("reorder");

	(void)state;
	while (sv_faults_add(&faults, &lasting, 0, 0, 0))
		;
	assert_int_equal(faults.last_number, SV_MAX_RULES);
	assert_int_equal(sv_faults_room(&faults, SV_SECOND), 1);
	assert_int_equal(sv_faults_add(&faults, &lasting, 0, SV_SECOND, SV_SECOND)->number, 33);
	assert_false(sv_faults_have(&faults, SV_FAULT_DROP));
	assert_int_equal(sv_faults_room(&faults, SV_SECOND), 0);
}

static void a_rule_in_a_freed_place_counts_afresh(void **state)
{
	struct sv_faults faults = faults_of("drop:nth=2", 1);
	struct sv_tally tally = { .qp_number = 0x10001, .qp_ordinal = 1 };
	const struct sv_rule rule = faults.list[0].rule;

	(void)state;
	assert_int_equal(next_choices(&faults, &tally), 2);
	sv_faults_remove(&faults, faults.list);
	sv_faults_add(&faults, &rule, 0, 0, 0);
	assert_int_equal(next_choices(&faults, &tally), 2);
}

static void a_rule_for_all_keeps_its_number(void **state)
{
	struct sv_faults faults = faults_of("drop;delay", 1);
	const struct sv_rule rule = parsed("corrupt");

	(void)state;
	assert_int_equal(sv_faults_add(&faults, &rule, 1, 0, 0)->number, 1);
	assert_int_equal(faults.list[0].number, 3);
}

/* Bit 0 for a packet on its way out, and bit 1 for one on its way in. */
static unsigned int directions_struck(const char *text, uint32_t qp_number)
{
	struct sv_faults faults = faults_of(text, 1);
	struct sv_tally tally = { .qp_number = qp_number };

	return strike(&faults, &tally, SEND, false, 0) | strike(&faults, &tally, SEND, true, 0)
								 << 1;
}

static void rules_are_aimed(void **state)
{
	static const struct {
		const char *rule;
		unsigned int directions;
	} cases[] = {
		{ "drop", 1 },
		{ "drop:dir=in", 2 },
		{ "drop:dir=both,dev=soft0,peer=10.0.0.2", 3 },
		{ "drop:dir=both,dev=soft1", 0 },
		{ "drop:dir=both,peer=10.0.0.1", 0 },
		{ "partition:a=10.0.0.2,b=10.0.0.1", 3 },
		{ "partition:a=10.0.0.1,b=10.0.0.3", 0 },
		{ "partition:a=10.0.0.1,b=10.0.0.2,dir=out", 1 },
		{ "partition:a=10.0.0.2,b=10.0.0.1,dir=out", 2 },
		{ "partition:a=10.0.0.2,b=10.0.0.1,dir=in", 1 },
	};

	(void)state;
	for (size_t i = 0; i < SV_COUNT_OF(cases); i++)
		if (directions_struck(cases[i].rule, 0x10001) != cases[i].directions)
			fail_msg("%s", cases[i].rule);
	assert_int_equal(directions_struck("partition:a=10.0.0.2,b=10.0.0.1", SV_GSI_QPN), 3);
}

static void a_rule_repeats(void **state)
{
	struct sv_faults faults = faults_of("drop:after=1s,for=1s,every=3s", 1);
	struct sv_tally tally = { .qp_number = 0x10001, .qp_ordinal = 1 };

	(void)state;
	for (uint64_t second = 0; second < 12; second++)
		assert_int_equal(strike(&faults, &tally, SEND, false, second * SV_SECOND),
				 second % 3 == 1);
	assert_int_equal(sv_rule_next_change(&faults.list[0].rule, 4 * SV_SECOND), 2 * SV_SECOND);
	assert_int_equal(sv_faults_room(&faults, 20 * SV_SECOND), SV_MAX_RULES - 1);
	assert_int_equal(choices("drop:every=16", 1, 0x10001, 1), 0x8000800080008000);
}

static void choices_follow_the_seed_and_the_order_of_creation(void **state)
{
	uint64_t first = choices("drop:p=0.5", 7, 0x10001, 1);

	(void)state;
	assert_int_equal(choices("drop:p=0.5", 7, 0x99999, 1), first);
	assert_int_not_equal(choices("drop:p=0.5", 8, 0x10001, 1), first);
	assert_int_not_equal(choices("drop:p=0.5", 7, 0x10001, 2), first);
}

static void other_traffic_does_not_disturb_a_qps_choices(void **state)
{
	struct sv_faults faults = faults_of("drop:p=0.5", 7);
	struct sv_tally ours = { .qp_number = 0x10001, .qp_ordinal = 1 };
	struct sv_tally other = { .qp_number = 0x10002, .qp_ordinal = 2 };

	(void)state;
	next_choices(&faults, &other);
	strike(&faults, &ours, ACK, false, 0);
	assert_int_equal(next_choices(&faults, &ours), choices("drop:p=0.5", 7, 0x10001, 1));
}

static void a_probability_is_met(void **state)
{
	struct sv_faults faults = faults_of("drop:p=0.01", 1);
	struct sv_tally tally = { .qp_number = 0x10001, .qp_ordinal = 1 };

	(void)state;
	for (int i = 0; i < 100000; i++)
		strike(&faults, &tally, SEND, false, 0);
	assert_in_range(faults.list[0].strikes, 870, 1130);
	assert_int_equal(choices("drop:p=0", 1, 0x10001, 1), 0);
}

static void keys_narrow_what_is_struck(void **state)
{
	(void)state;
	assert_int_equal(choices("drop:nth=3;delay:nth=5", 1, 0x10001, 1), 0x14);
	assert_int_equal(choices("drop:qp=0x10001", 1, 0x10001, 1), UINT64_MAX);
	assert_int_equal(choices("drop:qp=0x10002", 1, 0x10001, 1), 0);
	assert_int_equal(choices("drop:qp=@2", 1, 0x10001, 1), 0);
	assert_int_equal(choices("drop:opcode=WRITE", 1, 0x10001, 1), 0);
	assert_int_equal(choices("drop", 1, SV_GSI_QPN, 0), 0);
	assert_int_equal(choices("drop:qp=1", 1, SV_GSI_QPN, 0), UINT64_MAX);
}

static void a_rule_is_in_force_only_in_its_time(void **state)
{
	struct sv_faults faults = faults_of("drop:after=1s,for=1s", 1);
	struct sv_tally tally = { .qp_number = 0x10001, .qp_ordinal = 1 };

	(void)state;
	assert_false(strike(&faults, &tally, SEND, false, SV_SECOND - 1));
	assert_true(strike(&faults, &tally, SEND, false, SV_SECOND));
	assert_false(strike(&faults, &tally, SEND, false, 2 * SV_SECOND));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(values_are_read_in_each_of_their_forms),
		cmocka_unit_test(an_error_names_the_cause_and_the_valid_forms),
		cmocka_unit_test(only_expired_rules_give_way),
		cmocka_unit_test(a_rule_in_a_freed_place_counts_afresh),
		cmocka_unit_test(a_rule_for_all_keeps_its_number),
		cmocka_unit_test(rules_are_aimed),
		cmocka_unit_test(a_rule_repeats),
		cmocka_unit_test(choices_follow_the_seed_and_the_order_of_creation),
		cmocka_unit_test(other_traffic_does_not_disturb_a_qps_choices),
		cmocka_unit_test(a_probability_is_met),
		cmocka_unit_test(keys_narrow_what_is_struck),
		cmocka_unit_test(a_rule_is_in_force_only_in_its_time),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
