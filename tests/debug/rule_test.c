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
	struct sv_rule_error error;

	assert_true(sv_faults_add(&faults, text, 0, &error));
	return faults;
}

/* Bit N says whether the QP's Nth next SEND is struck. */
static uint64_t next_choices(struct sv_faults *faults, struct sv_tally *tally)
{
	uint64_t struck = 0;

	for (int i = 0; i < 64; i++)
		struck |= (uint64_t)(sv_faults_strike_packet(faults, tally, SEND, 0) != NULL) << i;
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

static void rules_are_added_all_or_none(void **state)
{
	struct sv_faults faults = faults_of("drop", 1);
	struct sv_rule_error error;

	(void)state;
	assert_false(sv_faults_add(&faults, "delay;nonsense", 0, &error));
	assert_int_equal(faults.count, 1);
	while (sv_faults_add(&faults, "reorder", 0, &error))
		;
	assert_int_equal(faults.count, SV_MAX_RULES);
	assert_non_null(strstr(error.text, "too many"));
	assert_false(sv_faults_have(&faults, SV_FAULT_DELAY));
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
	sv_faults_strike_packet(&faults, &ours, ACK, 0);
	assert_int_equal(next_choices(&faults, &ours), choices("drop:p=0.5", 7, 0x10001, 1));
}

static void a_probability_is_met(void **state)
{
	struct sv_faults faults = faults_of("drop:p=0.01", 1);
	struct sv_tally tally = { .qp_number = 0x10001, .qp_ordinal = 1 };

	(void)state;
	for (int i = 0; i < 100000; i++)
		sv_faults_strike_packet(&faults, &tally, SEND, 0);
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
	assert_null(sv_faults_strike_packet(&faults, &tally, SEND, SV_SECOND - 1));
	assert_non_null(sv_faults_strike_packet(&faults, &tally, SEND, SV_SECOND));
	assert_null(sv_faults_strike_packet(&faults, &tally, SEND, 2 * SV_SECOND));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(values_are_read_in_each_of_their_forms),
		cmocka_unit_test(an_error_names_the_cause_and_the_valid_forms),
		cmocka_unit_test(rules_are_added_all_or_none),
		cmocka_unit_test(choices_follow_the_seed_and_the_order_of_creation),
		cmocka_unit_test(other_traffic_does_not_disturb_a_qps_choices),
		cmocka_unit_test(a_probability_is_met),
		cmocka_unit_test(keys_narrow_what_is_struck),
		cmocka_unit_test(a_rule_is_in_force_only_in_its_time),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
