#include "cli/quirks.h"

#include <stdio.h>
#include <stdlib.h>

#include "config/leniency.h"

static void print_family(enum sv_quirk_family family)
{
	printf("\n%s\n", sv_quirk_families[family]);
	for (const struct sv_quirk *quirk = sv_quirks; quirk < sv_quirks + SV_QUIRK_COUNT; quirk++)
		if (quirk->family == family)
			printf("  %s%s\n      %s\n      Fix: %s\n      Source: %s. NICs: %s.\n",
			       quirk->name, quirk->by_default ? "" : " (only when named)",
			       quirk->rule, quirk->fix, quirk->source, quirk->nics);
}

int sv_quirks_print_help(void)
{
	printf("A quirk is a freedom that the rules leave to a device. A correct program passes "
	       "under all.\n\n"
	       "  --strict             those that --seed chooses: three in four of the default "
	       "ones\n"
	       "  --strict=A,B         only these; a family, `default` or `all` names several\n"
	       "  --strict=seed,A      the seed's choice, and A\n"
	       "  --strict=-A          the seed's choice, without A\n");
	for (enum sv_quirk_family family = 0; family < SV_FAMILY_COUNT; family++)
		print_family(family);
	printf("\nLeniencies of the plain device\n");
	for (size_t i = 0; i < SV_LENIENCY_COUNT; i++)
		printf("  %s (ended by %s)\n      %s\n      Why: %s\n", sv_leniencies[i].name,
		       sv_quirks[sv_leniencies[i].ended_by].name, sv_leniencies[i].behaviour,
		       sv_leniencies[i].reason);
	return EXIT_SUCCESS;
}

void sv_quirks_print_names(void)
{
	for (enum sv_quirk_family family = 0; family < SV_FAMILY_COUNT; family++) {
		(void)fprintf(stderr, "  %s:", sv_quirk_families[family]);
		for (enum sv_quirk_id id = 0; id < SV_QUIRK_COUNT; id++)
			if (sv_quirks[id].family == family)
				(void)fprintf(stderr, " %s", sv_quirks[id].name);
		(void)fputc('\n', stderr);
	}
}
