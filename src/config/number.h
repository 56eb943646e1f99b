/* Strict reading of the numbers in settings. */
#ifndef SV_CONFIG_NUMBER_H
#define SV_CONFIG_NUMBER_H

#include <ctype.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>

/*
 * Reads a decimal number, or a hexadecimal one after 0x, with no sign. Returns what follows it, or
 * NULL if there is none or it needs more than 64 bits.
 */
static inline const char *sv_read_number(const char *text, uint64_t *number)
{
	char *end;

	if (!isdigit((unsigned char)text[0]))
		return NULL;
	errno = 0;
	*number = strtoull(text, &end, text[1] == 'x' || text[1] == 'X' ? 16 : 10);
	return errno ? NULL : end;
}

#endif
