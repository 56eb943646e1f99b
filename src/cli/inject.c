/* softverbs inject and softverbs clear: change the faults of running processes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/asking.h"
#include "cli/command.h"
#include "control/control.h"
#include "tap/failable.h"

#define HELP_WIDTH 78

static int print_usage(void)
{
	int column = HELP_WIDTH;

	printf("Usage: softverbs inject " SV_INJECT_ARGUMENTS "\n\n"
	       "Adds a fault to a running process, and prints its number. With --all it is for\n"
	       "every process of this user in this network namespace, and those that start\n"
	       "later. `softverbs run --fault` takes the same rules.\n\n"
	       "  drop, duplicate, reorder, corrupt, delay      single packets\n"
	       "      drop:p=0.01   duplicate:opcode=ACK   delay:qp=0x2a0011,for=5ms\n"
	       "  partition:a=127.0.0.2,b=127.0.0.3             dir=out cuts only a to b\n"
	       "  link:rate=800mbit,delay=2ms,jitter=200us,queue=1MB\n"
	       "  call:verb=ibv_reg_mr,nth=3,errno=ENOMEM       a call fails\n"
	       "  completion:status=RETRY_EXC_ERR,nth=100       a request fails, and its QP\n"
	       "  port-down:after=2s,for=500ms   qp-fatal   device-fatal\n"
	       "  device-removal   addr-change\n\n"
	       "Keys that choose:\n"
	       "  dev=NAME        on one device\n"
	       "  peer=IP         to or from one address\n"
	       "  dir=out|in|both what the process sends (the default), receives, or both\n"
	       "  p=0.01          each with this probability\n"
	       "  nth=N           only the Nth: of each QP, or of the process for a call\n"
	       "  qp=N, qp=@N     one QP, by its number or as the Nth that was created\n"
	       "  opcode=NAME     SEND, WRITE, READ, ACK, SEND_LAST and so on\n"
	       "  after=T, for=T  when the rule starts, and how long it (or a delay) lasts\n"
	       "  every=T         again at this interval; every=N strikes each Nth\n\n"
	       "Calls:");
	for (size_t i = 0; i < sv_failable_count; i++) {
		if (column + (int)strlen(sv_failables[i].name) >= HELP_WIDTH)
			column = printf("\n ") - 1;
		column += printf(" %s", sv_failables[i].name);
	}
	printf("\n");
	return EXIT_SUCCESS;
}

static bool asks_for_help(int argc, char **argv)
{
	return argc == 2 && (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0);
}

static int status_for(enum sv_verdict verdict)
{
	if (verdict == SV_MALFORMED)
		return SV_EXIT_USAGE;
	return verdict ? EXIT_FAILURE : EXIT_SUCCESS;
}

int sv_command_inject(int argc, char **argv)
{
	const struct sv_log log = { .level = SV_LOG_WARN };
	struct sv_control control = { .log = &log };

	if (asks_for_help(argc, argv))
		return print_usage();
	if (!sv_prepare_to_ask())
		return EXIT_FAILURE;

	enum sv_verdict verdict = sv_control_inject(&control, argc - 1, argv + 1);

	if (verdict)
		return status_for(verdict);
	if (control.pid)
		sv_log(&log, SV_LOG_WARN, "pid %d now has the fault %s, with seed %" PRIu64,
		       control.pid, argv[2], control.seed);
	for (uint32_t i = 0; i < control.count; i++)
		printf("%u\n", control.first_number + i);
	return EXIT_SUCCESS;
}

int sv_command_clear(int argc, char **argv)
{
	const struct sv_log log = { .level = SV_LOG_WARN };
	struct sv_control control = { .log = &log };

	if (asks_for_help(argc, argv)) {
		printf("Usage: softverbs clear " SV_CLEAR_ARGUMENTS "\n\n"
		       "Removes the fault with that number, or all faults, from one process or "
		       "from\n"
		       "all, and heals what they did to ports, devices and links. `softverbs "
		       "status`\n"
		       "lists the numbers.\n");
		return EXIT_SUCCESS;
	}
	return sv_prepare_to_ask() ? status_for(sv_control_clear(&control, argc - 1, argv + 1))
				   : EXIT_FAILURE;
}
