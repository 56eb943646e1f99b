/* What a port's codes for width and speed stand for. */
#ifndef SV_CONFIG_LINK_RATE_H
#define SV_CONFIG_LINK_RATE_H

#include <infiniband/verbs.h>

struct sv_link_rate {
	unsigned int tenths; /* Of a Gb/s, over all lanes. */
	unsigned int lanes;
	const char *generation; /* Such as "EDR". */
};

/* Each code is a single bit. */
static inline struct sv_link_rate sv_link_rate_of(const struct ibv_port_attr *port)
{
	static const unsigned int widths[] = { 1, 4, 8, 12, 2 };
	static const struct sv_link_rate one_lane[] = {
		{ 25, 1, "SDR" },  { 50, 1, "DDR" },  { 100, 1, "QDR" }, { 100, 1, "FDR10" },
		{ 140, 1, "FDR" }, { 250, 1, "EDR" }, { 500, 1, "HDR" }, { 1000, 1, "NDR" },
	};
	struct sv_link_rate rate = one_lane[__builtin_ctz(port->active_speed)];

	rate.lanes = widths[__builtin_ctz(port->active_width)];
	rate.tenths *= rate.lanes;
	return rate;
}

#endif
