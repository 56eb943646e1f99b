#include "cli/status_text.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/compiler.h"
#include "cli/text.h"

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

static void print_qp(FILE *out, const json_t *qp)
{
	const json_t *error = json_object_get(qp, "last_error");
	struct cell cells[7];

	(void)snprintf(cells[0].text, sizeof(cells[0].text), "0x%06llx", number(qp, "qp_num"));
	(void)fprintf(out, QP_COLUMNS, cells[0].text, text(qp, "type"), text(qp, "state"),
		      peer_cell(qp, &cells[1]), pair_cell(qp, "send_slots", "max_sends", &cells[2]),
		      pair_cell(qp, "receives", "max_receives", &cells[3]),
		      rate_cell(qp, "sent_messages", "sent_bytes", &cells[4]),
		      rate_cell(qp, "received_messages", "received_bytes", &cells[5]),
		      pair_cell(qp, "retries", "rnr_retries", &cells[6]));
	if (*text(qp, "waiting")) {
		(void)fprintf(out, "    waiting for ");
		sv_text_print(out, text(qp, "waiting"));
		(void)fprintf(out, "\n");
	}
	if (!json_is_null(error)) {
		(void)fprintf(out, "    last error: ");
		sv_text_print(out, text(error, "text"));
		(void)fprintf(out, " [%s]\n", text(error, "cause"));
	}
}

static void print_cq(FILE *out, const json_t *cq)
{
	(void)fprintf(out, "  cq %lld: %lld of %lld entries unpolled%s%s", number(cq, "handle"),
		      number(cq, "entries"), number(cq, "capacity"),
		      json_is_true(json_object_get(cq, "armed")) ? ", armed" : "",
		      json_is_true(json_object_get(cq, "overrun")) ? ", OVERRUN" : "");
	if (number(cq, "unacknowledged_events"))
		(void)fprintf(out, ", unacknowledged events: %lld",
			      number(cq, "unacknowledged_events"));
	(void)fprintf(out, "\n");
}

static void print_srq(FILE *out, const json_t *srq)
{
	(void)fprintf(out, "  srq %lld: %lld of %lld receives posted, limit %lld\n",
		      number(srq, "handle"), number(srq, "receives"), number(srq, "max_receives"),
		      number(srq, "limit"));
}

static void print_region(FILE *out, const json_t *region)
{
	(void)fprintf(out, "  region with key %#llx: %lld bytes at %s%s%s\n", number(region, "key"),
		      number(region, "length"), text(region, "address"),
		      *text(region, "access") ? ", " : "", text(region, "access"));
}

static void end_cm_line(FILE *out, const json_t *id)
{
	if (number(id, "unread_events"))
		(void)fprintf(out, ", unread events: %lld", number(id, "unread_events"));
	(void)fprintf(out, "\n");
}

static void print_listener(FILE *out, const json_t *id)
{
	(void)fprintf(out, "  listener on %s (%s)", text(id, "address"), text(id, "port_space"));
	end_cm_line(out, id);
}

static void print_connection(FILE *out, const json_t *id)
{
	(void)fprintf(out, "  cm id %s%s%s (%s): %s", text(id, "address"),
		      *text(id, "peer") ? " to " : "", text(id, "peer"), text(id, "port_space"),
		      text(id, "state"));
	if (number(id, "qp_num"))
		(void)fprintf(out, ", qp %#08llx", number(id, "qp_num"));
	end_cm_line(out, id);
}

static void print_fault(FILE *out, const json_t *fault)
{
	(void)fprintf(out, "  fault ");
	sv_text_print(out, text(fault, "rule"));
	(void)fprintf(out, ": struck %lld (number %lld%s, ", number(fault, "strikes"),
		      number(fault, "number"),
		      json_is_true(json_object_get(fault, "all")) ? ", for all" : "");
	sv_text_print(out, text(fault, "state"));
	(void)fprintf(out, ")\n");
}

/* With a `device`, only what is on that. */
static void print_list(FILE *out, const json_t *process, const json_t *device, const char *key,
		       size_t most, void (*print)(FILE *out, const json_t *element))
{
	size_t count = 0;
	size_t index;
	json_t *element;

	json_array_foreach(json_object_get(process, key), index, element)
	{
		if (device && strcmp(text(element, "device"), text(device, "device")) != 0)
			continue;
		if (!count && print == print_qp)
			(void)fprintf(out, QP_COLUMNS, "QP", "TYPE", "STATE", "PEER", "SEND QUEUE",
				      "RECV QUEUE", "SENDING", "RECEIVING", "RETRY/RNR");
		if (count++ < most)
			print(out, element);
	}
	if (count > most)
		(void)fprintf(out, "  and %zu more %s, which --json lists\n", count - most, key);
}

static void print_counters(FILE *out, const json_t *process)
{
	const char *lead = "  counters:";
	const char *name;
	json_t *value;

	json_object_foreach(json_object_get(process, "counters"), name, value)
	{
		if (!json_integer_value(value))
			continue;
		(void)fprintf(out, "%s %s %lld", lead, name, (long long)json_integer_value(value));
		lead = ",";
	}
	if (*lead == ',')
		(void)fprintf(out, "\n");
}

static void print_device(FILE *out, const json_t *process, const json_t *device)
{
	sv_text_print(out, text(device, "device"));
	(void)fprintf(out, " at %s, port %s\n", text(device, "address"), text(device, "port"));
	print_list(out, process, device, "qps", SIZE_MAX, print_qp);
	print_list(out, process, device, "cqs", MOST_LINES, print_cq);
	print_list(out, process, device, "srqs", MOST_LINES, print_srq);
	print_list(out, process, device, "regions", MOST_LINES, print_region);
	print_counters(out, device);
}

static void print_process(FILE *out, const json_t *process)
{
	if (number(process, "pid"))
		(void)fprintf(out, "pid %lld (", number(process, "pid"));
	else
		(void)fprintf(out, "pid %lld of another namespace (",
			      number(process, "pid_in_its_namespace"));
	sv_text_print(out, text(process, "name"));
	if (strcmp(text(process, "state"), "running") != 0) {
		(void)fprintf(out, "): %s\n", text(process, "state"));
		return;
	}

	const json_t *devices = json_object_get(process, "devices");

	for (size_t i = 0; i < json_array_size(devices); i++) {
		(void)fprintf(out, "%s", i ? " and " : "): ");
		print_device(out, process, json_array_get(devices, i));
	}
	print_list(out, process, NULL, "listeners", SIZE_MAX, print_listener);
	print_list(out, process, NULL, "connections", MOST_LINES, print_connection);
	print_list(out, process, NULL, "faults", SIZE_MAX, print_fault);
}

void sv_status_print(FILE *out, const json_t *document)
{
	const json_t *processes = json_object_get(document, "processes");

	if (!json_array_size(processes))
		(void)fprintf(
			out,
			"No process of this user has the device open in this network namespace.\n");
	for (size_t i = 0; i < json_array_size(processes); i++) {
		(void)fprintf(out, "%s", i ? "\n" : "");
		print_process(out, json_array_get(processes, i));
	}
}
