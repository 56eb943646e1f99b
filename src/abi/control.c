/* The function that <softverbs/control.h> looks for. */
#include "control/control.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "abi/instance.h"

#define SPACES " \t\r\n"

int softverbs_control(const char *command);

/* Quotes that a shell would have needed do no harm. */
static char *unquote(char *text)
{
	size_t length = strlen(text);

	while (length && strchr(SPACES, text[length - 1]))
		text[--length] = '\0';
	if (length < 2 || !strchr("'\"", text[0]) || text[length - 1] != text[0])
		return text;
	text[length - 1] = '\0';
	return text + 1;
}

static enum sv_verdict carry_out(struct sv_control *control, char *text)
{
	char *rest = NULL;
	const char *name = strtok_r(text, SPACES, &rest);
	bool injects = name && strcmp(name, "inject") == 0;
	char *words[3];
	int count = 0;

	if (!injects && (!name || strcmp(name, "clear") != 0)) {
		sv_log(control->log, SV_LOG_WARN,
		       "softverbs_control: unknown command '%.40s'; it takes "
		       "\"inject " SV_INJECT_ARGUMENTS "\" and \"clear " SV_CLEAR_ARGUMENTS "\"",
		       name ? name : "");
		return SV_MALFORMED;
	}
	while (count < (injects ? 1 : 3) && (words[count] = strtok_r(NULL, SPACES, &rest)))
		count++;
	if (!injects)
		return sv_control_clear(control, count, words);
	/* A rule may have spaces. */
	if (count)
		words[count++] = unquote(rest + strspn(rest, SPACES));
	return sv_control_inject(control, count, words);
}

SV_EXPORT int softverbs_control(const char *command)
{
	static const int errors[] = {
		[SV_MALFORMED] = EINVAL, [SV_REFUSED] = EINVAL, [SV_UNREACHED] = ESRCH
	};
	int saved = errno;
	struct sv_engine *engine = sv_instance();
	char *text = engine ? strdup(command ? command : "") : NULL;
	int cancel_state;

	if (!text)
		return -1;

	struct sv_control control = { .log = &engine->device->log };

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);

	enum sv_verdict verdict = carry_out(&control, text);

	pthread_setcancelstate(cancel_state, NULL);
	free(text);
	errno = verdict ? errors[verdict] : saved;
	return verdict ? -1 : (int)control.first_number;
}
