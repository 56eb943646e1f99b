#include "explain/names.h"

#include <stdio.h>
#include <string.h>

#include "base/compiler.h"

#define NAME_OF(table, value) \
	((value) < SV_COUNT_OF(table) && (table)[value] ? (table)[value] : "?")

const char *sv_qp_state_name(unsigned int state)
{
	static const char *const names[] = { "RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR" };

	return NAME_OF(names, state);
}

const char *sv_qp_type_name(unsigned int type)
{
	static const char *const names[] = {
		[2] = "RC", "UC", "UD", [8] = "RAW_PACKET", "XRC_SEND", "XRC_RECV",
	};

	return NAME_OF(names, type);
}

const char *sv_wc_status_name(unsigned int status)
{
	static const char *const names[] = {
		"SUCCESS",
		"LOC_LEN_ERR",
		"LOC_QP_OP_ERR",
		"LOC_EEC_OP_ERR",
		"LOC_PROT_ERR",
		"WR_FLUSH_ERR",
		"MW_BIND_ERR",
		"BAD_RESP_ERR",
		"LOC_ACCESS_ERR",
		"REM_INV_REQ_ERR",
		"REM_ACCESS_ERR",
		"REM_OP_ERR",
		"RETRY_EXC_ERR",
		"RNR_RETRY_EXC_ERR",
		"LOC_RDD_VIOL_ERR",
		"REM_INV_RD_REQ_ERR",
		"REM_ABORT_ERR",
		"INV_EECN_ERR",
		"INV_EEC_STATE_ERR",
		"FATAL_ERR",
		"RESP_TIMEOUT_ERR",
		"GENERAL_ERR",
		"TM_ERR",
		"TM_RNDV_INCOMPLETE",
	};

	return NAME_OF(names, status);
}

const char *sv_wr_opcode_name(unsigned int opcode)
{
	static const char *const names[] = {
		"WRITE",       "WRITE_WITH_IMM", "SEND",	 "SEND_WITH_IMM", "READ",
		"CMP_AND_SWP", "FETCH_AND_ADD",	 "LOCAL_INV",	 "BIND_MW",	  "SEND_WITH_INV",
		"TSO",	       "DRIVER1",	 [14] = "FLUSH", "ATOMIC_WRITE",
	};

	return NAME_OF(names, opcode);
}

const char *sv_errno_name(int error)
{
	const char *name = strerrorname_np(error);

	return name ? name : "?";
}

static const char *name_bits(unsigned int bits, const char *prefix, const char *const *table,
			     size_t count, struct sv_names *names)
{
	size_t used = 0;

	names->text[0] = '\0';
	for (size_t bit = 0; bit < 32 && used < sizeof(names->text); bit++) {
		char *end = names->text + used;
		size_t room = sizeof(names->text) - used;
		const char *comma = used ? ", " : "";

		if (!(bits >> bit & 1))
			continue;
		if (bit < count && table[bit])
			used += (size_t)snprintf(end, room, "%s%s%s", comma, prefix, table[bit]);
		else
			used += (size_t)snprintf(end, room, "%s%#x", comma, 1U << bit);
	}
	return names->text;
}

const char *sv_qp_attr_names(unsigned int mask, struct sv_names *names)
{
	static const char *const bits[] = {
		"STATE",
		"CUR_STATE",
		"EN_SQD_ASYNC_NOTIFY",
		"ACCESS_FLAGS",
		"PKEY_INDEX",
		"PORT",
		"QKEY",
		"AV",
		"PATH_MTU",
		"TIMEOUT",
		"RETRY_CNT",
		"RNR_RETRY",
		"RQ_PSN",
		"MAX_QP_RD_ATOMIC",
		"ALT_PATH",
		"MIN_RNR_TIMER",
		"SQ_PSN",
		"MAX_DEST_RD_ATOMIC",
		"PATH_MIG_STATE",
		"CAP",
		"DEST_QPN",
		[25] = "RATE_LIMIT",
	};

	return name_bits(mask, "IBV_QP_", bits, SV_COUNT_OF(bits), names);
}

const char *sv_access_names(unsigned int access, struct sv_names *names)
{
	static const char *const bits[] = {
		"LOCAL_WRITE", "REMOTE_WRITE", "REMOTE_READ", "REMOTE_ATOMIC", "MW_BIND",
		"ZERO_BASED",  "ON_DEMAND",    "HUGETLB",     "FLUSH_GLOBAL",  "FLUSH_PERSISTENT",
	};

	return name_bits(access, "IBV_ACCESS_", bits, SV_COUNT_OF(bits), names);
}
