/* Conversions between enum ibv_rate, multiples of 2.5 Gb/s and Mb/s. */
#include <infiniband/verbs.h>

#include "base/compiler.h"

#define NONE (-1)

static const struct rate {
	enum ibv_rate code;
	int multiple;
	int mbps; /* The signalling rate, which from FDR on exceeds the nominal one. */
} rates[] = {
	{ IBV_RATE_2_5_GBPS, 1, 2500 },	      { IBV_RATE_5_GBPS, 2, 5000 },
	{ IBV_RATE_10_GBPS, 4, 10000 },	      { IBV_RATE_14_GBPS, NONE, 14062 },
	{ IBV_RATE_20_GBPS, 8, 20000 },	      { IBV_RATE_25_GBPS, NONE, 25781 },
	{ IBV_RATE_28_GBPS, 11, 28125 },      { IBV_RATE_30_GBPS, 12, 30000 },
	{ IBV_RATE_40_GBPS, 16, 40000 },      { IBV_RATE_50_GBPS, 20, 53125 },
	{ IBV_RATE_56_GBPS, NONE, 56250 },    { IBV_RATE_60_GBPS, 24, 60000 },
	{ IBV_RATE_80_GBPS, 32, 80000 },      { IBV_RATE_100_GBPS, NONE, 103125 },
	{ IBV_RATE_112_GBPS, NONE, 112500 },  { IBV_RATE_120_GBPS, 48, 120000 },
	{ IBV_RATE_168_GBPS, NONE, 168750 },  { IBV_RATE_200_GBPS, NONE, 206250 },
	{ IBV_RATE_300_GBPS, NONE, 309375 },  { IBV_RATE_400_GBPS, 160, 425000 },
	{ IBV_RATE_600_GBPS, 240, 637500 },   { IBV_RATE_800_GBPS, 320, 850000 },
	{ IBV_RATE_1200_GBPS, 480, 1275000 },
};

static struct rate find(enum ibv_rate code)
{
	for (size_t i = 0; i < SV_COUNT_OF(rates); i++)
		if (rates[i].code == code)
			return rates[i];
	return (struct rate){ code, NONE, NONE };
}

SV_EXPORT int ibv_rate_to_mult(enum ibv_rate rate)
{
	return find(rate).multiple;
}

SV_EXPORT int ibv_rate_to_mbps(enum ibv_rate rate)
{
	return find(rate).mbps;
}

SV_EXPORT enum ibv_rate mult_to_ibv_rate(int mult)
{
	for (size_t i = 0; mult != NONE && i < SV_COUNT_OF(rates); i++)
		if (rates[i].multiple == mult)
			return rates[i].code;
	return IBV_RATE_MAX;
}

SV_EXPORT enum ibv_rate mbps_to_ibv_rate(int mbps)
{
	for (size_t i = 0; i < SV_COUNT_OF(rates); i++)
		if (rates[i].mbps == mbps)
			return rates[i].code;
	return IBV_RATE_MAX;
}
