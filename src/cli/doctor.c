/* softverbs doctor: checks the host, then starts itself as `run` would, for the self-test. */
#include "cli/doctor.h"

#include <errno.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/environment.h"
#include "cli/options.h"

#define USAGE "softverbs doctor [OPTION...]"
#define SELF_TEST_FLAG "--self-test-stage"

void sv_doctor_report(enum sv_verdict verdict, const char *subject, const char *format, ...)
{
	static const char *const words[] = { "ok", "warn", "FAIL" };
	va_list arguments;

	printf("  %-4s  %-16s  ", words[verdict], subject);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
	(void)fflush(stdout);
}

void sv_doctor_advise(const char *format, ...)
{
	va_list arguments;

	printf("%26sremedy: ", "");
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	putchar('\n');
	(void)fflush(stdout);
}

static int run_self_test_stage(void)
{
	struct sv_config config;
	struct sv_reason reason;

	if (!sv_config_from_environment(&config, &reason))
		return sv_fail(SV_EXIT_USAGE, "%s", reason.text);
	return sv_doctor_self_test(&config) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static bool spawn_self_test(void)
{
	char self[PATH_MAX];
	char *argv[] = { self, "doctor", SELF_TEST_FLAG, NULL };
	pid_t child;
	int status;

	if (!sv_own_path(self) || !sv_environment_preload())
		return false;
	(void)fflush(stdout);
	(void)signal(SIGCHLD, SIG_DFL);
	errno = posix_spawn(&child, self, NULL, NULL, argv, environ);
	if (errno || waitpid(child, &status, 0) < 0)
		return sv_fail(false, "cannot run the self-test: %m");
	if (WIFSIGNALED(status))
		sv_doctor_report(SV_VERDICT_FAIL, "self-test", "ended by a signal: %s",
				 strsignal(WTERMSIG(status)));
	return status == 0;
}

int sv_command_doctor(int argc, char **argv)
{
	struct sv_config config;
	int operand;

	if (argc == 2 && strcmp(argv[1], SELF_TEST_FLAG) == 0)
		return run_self_test_stage();

	int status = sv_options_read(argc, argv, USAGE, &config, &operand);

	if (status != SV_PROCEED)
		return status;
	if (operand < argc)
		return sv_fail(SV_EXIT_USAGE, "unexpected '%s'; usage: " USAGE, argv[operand]);

	printf("softverbs %s\n\n", SV_VERSION);

	bool host_serves = sv_doctor_check_host(&config);

	printf("\nSelf-test between two processes, over %s\n",
	       config.no_shm ? "UDP" : "shared memory");

	bool passed = spawn_self_test() && host_serves;

	printf("\n%s\n", passed ? "The device works." : "The device does not work here.");
	return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
