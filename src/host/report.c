#include "host/report.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "base/quiet_write.h"
#include "host/registry.h"

int sv_question_put(int connection, const struct sv_question *question)
{
	const struct sv_greeting greeting = { .purpose = SV_PURPOSE_REQUEST };
	int file = memfd_create("softverbs-question", MFD_CLOEXEC);

	if (file >= 0 && (sv_quiet_write(file, question, sizeof(*question)) ||
			  !sv_registry_greet(connection, greeting, file)))
		sv_fd_close(&file);
	return file;
}

bool sv_question_take(int file, struct sv_question *question)
{
	/* Only a file in memory has seals, and it cannot make us wait. */
	if (fcntl(file, F_GET_SEALS) < 0 || lseek(file, 0, SEEK_SET) != 0 ||
	    sv_fd_read(file, question, sizeof(*question)) != sizeof(*question))
		return false;
	question->rules[sizeof(question->rules) - 1] = '\0';
	return true;
}

void sv_report_deliver(struct sv_report *report, int file)
{
	if (!report->failed)
		sv_quiet_write(file, report->bytes, report->size);
	free(report->bytes);
	*report = (struct sv_report){ 0 };
}

void sv_report_add(struct sv_report *report, enum sv_record_type type, const void *record,
		   size_t size)
{
	const struct sv_record_header header = { type, (uint32_t)size };
	size_t needed = report->size + sizeof(header) + size;

	if (needed > report->room) {
		char *larger = realloc(report->bytes, 2 * needed);

		if (!larger) {
			report->failed = true;
			return;
		}
		report->bytes = larger;
		report->room = 2 * needed;
	}
	memcpy(report->bytes + report->size, &header, sizeof(header));
	memcpy(report->bytes + report->size + sizeof(header), record, size);
	report->size = needed;
}

enum sv_record_type sv_report_next(const struct sv_report *report, size_t *offset, void *record,
				   size_t room)
{
	struct sv_record_header header;
	size_t left = report->size - *offset;

	if (left < sizeof(header))
		return 0;
	memcpy(&header, report->bytes + *offset, sizeof(header));
	if (header.size > left - sizeof(header))
		return 0;
	memset(record, 0, room);
	memcpy(record, report->bytes + *offset + sizeof(header), SV_MIN(room, header.size));
	*offset += sizeof(header) + header.size;
	return header.type;
}
