/*
 * Injects and clears faults from a test, with the words of the command line.
 *
 * Nothing of softverbs is linked: the function is looked for as the program runs, so the same
 * binary runs on a NIC. With glibc before 2.34, link with -ldl.
 */
#ifndef SOFTVERBS_CONTROL_H
#define SOFTVERBS_CONTROL_H

#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>
#include <string.h>

/*
 * Carries out "inject PID|--all RULE" or "clear [PID|--all] [NUMBER]", and returns once the change
 * is in force. Any thread may call it, but no signal handler.
 *
 * Returns the rule's number after inject (of several rules, the first's), and 0 after clear. Else
 * it returns -1 and sets errno: to ENOSYS if the program is not under softverbs, to EINVAL if the
 * command is refused, and to ESRCH if its processes cannot be reached. The log has the reason.
 */
static inline int softverbs_control(const char *command)
{
	void *program = dlopen(NULL, RTLD_LAZY);
	void *symbol = program ? dlsym(program, "softverbs_control") : NULL;
	int (*control)(const char *);

	if (program)
		dlclose(program);
	if (!symbol) {
		errno = ENOSYS;
		return -1;
	}
	memcpy(&control, &symbol, sizeof(control));
	return control(command);
}

#endif
