/* softverbs status: what every process is doing with the device. */
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/asking.h"
#include "cli/command.h"
#include "cli/status_json.h"
#include "cli/status_text.h"

#define USAGE "softverbs status [--json] [--watch]"
#define CLEAR_SCREEN "\033[H\033[2J"
/* Between the two looks that give the first rates, and between the pictures of --watch. */
#define FIRST_INTERVAL (200 * SV_MILLISECOND)
#define WATCH_INTERVAL SV_SECOND

struct style {
	bool json;
	bool watch;
};

/* Replaces a document, which may be NULL, by a new one; by NULL after a complaint. */
static json_t *look_again(json_t *earlier)
{
	const struct sv_question question = { .type = SV_ASK_STATUS };
	struct sv_survey survey;
	json_t *document = NULL;

	if (sv_ask_processes(&survey, 0, &question)) {
		document = sv_status_document(&survey, earlier);
		if (!document)
			sv_complain("out of memory");
		sv_survey_free(&survey);
	}
	json_decref(earlier);
	return document;
}

static json_t *look_after(uint64_t interval, json_t *earlier)
{
	struct timespec pause = sv_timespec(interval);

	nanosleep(&pause, NULL);
	return look_again(earlier);
}

static bool has_qps(const json_t *document)
{
	const json_t *processes = json_object_get(document, "processes");

	for (size_t i = 0; i < json_array_size(processes); i++)
		if (json_array_size(json_object_get(json_array_get(processes, i), "qps")))
			return true;
	return false;
}

static bool show(const json_t *document, struct style style)
{
	bool redraw = style.watch && isatty(STDOUT_FILENO);

	if (style.json) {
		json_dumpf(document, stdout,
			   JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15) |
				   (style.watch ? JSON_COMPACT : JSON_INDENT(2)));
	} else {
		printf("%s", redraw ? CLEAR_SCREEN : "");
		sv_status_print(stdout, document);
	}
	if (style.json || (style.watch && !redraw))
		printf("\n");
	return fflush(stdout) == 0;
}

static int print_usage(void)
{
	printf("Usage: " USAGE "\n\n"
	       "Shows this user's processes that have the device open in this network "
	       "namespace.\n\n"
	       "  --json    print one JSON document; with --watch, one to a line\n"
	       "  --watch   show it again every second, until interrupted\n");
	return EXIT_SUCCESS;
}

int sv_command_status(int argc, char **argv)
{
	struct style style = { 0 };

	for (int i = 1; i < argc; i++) {
		if (strcmp(argv[i], "--json") == 0)
			style.json = true;
		else if (strcmp(argv[i], "--watch") == 0)
			style.watch = true;
		else if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
			return print_usage();
		else
			return sv_fail(SV_EXIT_USAGE, "unknown argument '%s'; usage: " USAGE,
				       argv[i]);
	}
	(void)setlocale(LC_CTYPE, "");

	json_t *document = look_again(NULL);

	if (has_qps(document))
		document = look_after(FIRST_INTERVAL, document);
	while (document && show(document, style) && style.watch)
		document = look_after(WATCH_INTERVAL, document);

	int status = document ? EXIT_SUCCESS : EXIT_FAILURE;

	json_decref(document);
	return status;
}
