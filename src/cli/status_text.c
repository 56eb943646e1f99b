#include "cli/status_text.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#include "base/compiler.h"

/* Of CQs, SRQs, regions and connections: programs have thousands, and --json has them all. */
#define MOST_LINES 16
#define QP_COLUMNS "  %-8s  %-8s  %-5s  %-28s  %-11s  %-11s  %-18s  %-18s  %s\n"

struct cell {
	char text[80];
};

static long long number(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

static const char *text(const json_t *object, const char *key)
{
	const char *value = json_string_value(json_object_get(object, key));

	return value ? value : "";
}

/* Anything that the terminal might obey instead of showing is written as \xNN. */
static void print_escaped(const char *string)
{
	while (*string) {
		mbstate_t state = { 0 };
		wchar_t character;
		size_t length = mbrtowc(&character, string, strlen(string), &state);

		if (length <= strlen(string) && iswprint((wint_t)character)) {
			printf("%.*s", (int)length, string);
			string += length;
		} else {
			printf("\\x%02x", (unsigned char)*string++);
		}
	}
}

/* In three figures, such as "1.25M". */
static const char *scaled(long long value, struct cell *cell)
{
	const char *prefix = "kMGTPE";
	double figures = (double)value / 1000;

	while (figures >= 999.5) {
		figures /= 1000;
		prefix++;
	}
	if (value < 1000)
		(void)snprintf(cell->text, sizeof(cell->text), "%lld", value);
	else
		(void)snprintf(cell->text, sizeof(cell->text), "%.3g%c", figures, *prefix);
	return cell->text;
}

static const char *rate_cell(const json_t *qp, const char *messages, const char *bytes,
			     struct cell *cell)
{
	const json_t *rates = json_object_get(qp, "per_second");
	struct cell parts[2];

	(void)snprintf(cell->text, sizeof(cell->text), "%.8s/s %.8sB/s",
		       scaled(number(rates, messages), &parts[0]),
		       scaled(number(rates, bytes), &parts[1]));
	return cell->text;
}

static const char *pair_cell(const json_t *qp, const char *first, const char *second,
			     struct cell *cell)
{
	(void)snprintf(cell->text, sizeof(cell->text), "%lld/%lld", number(qp, first),
		       number(qp, second));
	return cell->text;
}

static const char *peer_cell(const json_t *qp, struct cell *cell)
{
	const json_t *peer = json_object_get(qp, "peer");

	if (json_is_null(peer))
		return "-";
	(void)snprintf(cell->text, sizeof(cell->text), "0x%06llx %s %s", number(peer, "qp_num"),
		       text(peer, "address"), text(peer, "link"));
	return cell->text;
}

static void print_qp(const json_t *qp)
{
	const json_t *error = json_object_get(qp, "last_error");
	struct cell cells[7];

	(void)snprintf(cells[0].text, sizeof(cells[0].text), "0x%06llx", number(qp, "qp_num"));
	printf(QP_COLUMNS, cells[0].text, text(qp, "type"), text(qp, "state"),
	       peer_cell(qp, &cells[1]), pair_cell(qp, "send_slots", "max_sends", &cells[2]),
	       pair_cell(qp, "receives", "max_receives", &cells[3]),
	       rate_cell(qp, "sent_messages", "sent_bytes", &cells[4]),
	       rate_cell(qp, "received_messages", "received_bytes", &cells[5]),
	       pair_cell(qp, "retries", "rnr_retries", &cells[6]));
	if (*text(qp, "waiting")) {
		printf("    waiting for ");
		print_escaped(text(qp, "waiting"));
		printf("\n");
	}
	if (!json_is_null(error)) {
		printf("    last error: ");
		print_escaped(text(error, "text"));
		printf(" [%s]\n", text(error, "cause"));
	}
}

static void print_cq(const json_t *cq)
{
	printf("  cq %lld: %lld of %lld entries unpolled%s%s", number(cq, "handle"),
	       number(cq, "entries"), number(cq, "capacity"),
	       json_is_true(json_object_get(cq, "armed")) ? ", armed" : "",
	       json_is_true(json_object_get(cq, "overrun")) ? ", OVERRUN" : "");
	if (number(cq, "unacknowledged_events"))
		printf(", unacknowledged events: %lld", number(cq, "unacknowledged_events"));
	printf("\n");
}

static void print_srq(const json_t *srq)
{
	printf("  srq %lld: %lld of %lld receives posted, limit %lld\n", number(srq, "handle"),
	       number(srq, "receives"), number(srq, "max_receives"), number(srq, "limit"));
}

static void print_region(const json_t *region)
{
	printf("  region with key %#llx: %lld bytes at %s%s%s\n", number(region, "key"),
	       number(region, "length"), text(region, "address"),
	       *text(region, "access") ? ", " : "", text(region, "access"));
}

static void end_cm_line(const json_t *id)
{
	if (number(id, "unread_events"))
		printf(", unread events: %lld", number(id, "unread_events"));
	printf("\n");
}

static void print_listener(const json_t *id)
{
	printf("  listener on %s (%s)", text(id, "address"), text(id, "port_space"));
	end_cm_line(id);
}

static void print_connection(const json_t *id)
{
	printf("  cm id %s%s%s (%s): %s", text(id, "address"), *text(id, "peer") ? " to " : "",
	       text(id, "peer"), text(id, "port_space"), text(id, "state"));
	if (number(id, "qp_num"))
		printf(", qp %#08llx", number(id, "qp_num"));
	end_cm_line(id);
}

static void print_fault(const json_t *fault)
{
	printf("  fault ");
	print_escaped(text(fault, "rule"));
	printf(": struck %lld\n", number(fault, "strikes"));
}

static void print_list(const json_t *process, const char *key, size_t most,
		       void (*print)(const json_t *element))
{
	const json_t *list = json_object_get(process, key);
	size_t count = json_array_size(list);

	for (size_t i = 0; i < SV_MIN(count, most); i++)
		print(json_array_get(list, i));
	if (count > most)
		printf("  and %zu more %s, which --json lists\n", count - most, key);
}

static void print_counters(const json_t *process)
{
	const char *lead = "  counters:";
	const char *name;
	json_t *value;

	json_object_foreach(json_object_get(process, "counters"), name, value)
	{
		if (!json_integer_value(value))
			continue;
		printf("%s %s %lld", lead, name, (long long)json_integer_value(value));
		lead = ",";
	}
	if (*lead == ',')
		printf("\n");
}

static void print_process(const json_t *process)
{
	if (number(process, "pid"))
		printf("pid %lld (", number(process, "pid"));
	else
		printf("pid %lld of another namespace (", number(process, "pid_in_its_namespace"));
	print_escaped(text(process, "name"));
	if (strcmp(text(process, "state"), "running") != 0) {
		printf("): %s\n", text(process, "state"));
		return;
	}
	printf("): ");
	print_escaped(text(process, "device"));
	printf(" at %s, port %s\n", text(process, "address"), text(process, "port"));
	if (json_array_size(json_object_get(process, "qps")))
		printf(QP_COLUMNS, "QP", "TYPE", "STATE", "PEER", "SEND QUEUE", "RECV QUEUE",
		       "SENDING", "RECEIVING", "RETRY/RNR");
	print_list(process, "qps", SIZE_MAX, print_qp);
	print_list(process, "cqs", MOST_LINES, print_cq);
	print_list(process, "srqs", MOST_LINES, print_srq);
	print_list(process, "regions", MOST_LINES, print_region);
	print_list(process, "listeners", SIZE_MAX, print_listener);
	print_list(process, "connections", MOST_LINES, print_connection);
	print_list(process, "faults", SIZE_MAX, print_fault);
	print_counters(process);
}

void sv_status_print(const json_t *document)
{
	const json_t *processes = json_object_get(document, "processes");

	if (!json_array_size(processes))
		printf("No process of this user has the device open in this network namespace.\n");
	for (size_t i = 0; i < json_array_size(processes); i++) {
		printf("%s", i ? "\n" : "");
		print_process(json_array_get(processes, i));
	}
}
