/*
 * Everything that the misuse checker reports: FINDING(constant, name, severity, meaning, fix).
 *
 * The name is in logs, reports and users' suppression files, so it never changes once released.
 * `meaning` is a sentence, which docs/testing.md repeats. `fix` ends a line of the log.
 */
/* clang-format off */

FINDING(BUFFER_CHANGED, "buffer-changed", ERROR,
	"The buffer of a SEND or WRITE changed before the request was known to have ended.",
	"wait for the completion, or send inline")
FINDING(STALE_REGION, "stale-region", ERROR,
	"A region was used after its pages were unmapped, replaced or discarded.",
	"a NIC would use the old pages, so deregister before freeing, and register again")
FINDING(UNMAPPED_REGION, "unmapped-region", ERROR,
	"Part of a region is not mapped when it is deregistered, or when the process exits.",
	"deregister memory before freeing it")
FINDING(REGION_IN_USE, "region-in-use", ERROR,
	"A region is deregistered while a send or receive that names it is pending.",
	"wait for the completion, or destroy the QP first")
FINDING(PSN_DISAGREES, "psn-disagrees", WARNING,
	"A QP starts at another PSN than its peer expects.",
	"sq_psn must equal the peer's rq_psn")
FINDING(CQ_TOO_SMALL, "cq-too-small", ERROR,
	"The queues on a CQ can hold more requests than it has entries.",
	"make it as large as all its queues together")
FINDING(NONE_SIGNALED, "none-signaled", ERROR,
	"A send queue is full of unsignaled requests.",
	"signal at least one request in every max_send_wr")
FINDING(UNACKED_EVENTS, "unacked-events", ERROR,
	"A context closes while events that were read are unacknowledged.",
	"acknowledge every event that was read")

FINDING(DESTINATION_CHANGED, "destination-changed", WARNING,
	"The program wrote to the buffer of a receive, READ or atomic before polling its completion.",
	"leave the buffer alone from the post until the completion is polled")
FINDING(MISSING_FENCE, "missing-fence", WARNING,
	"A request with no fence changes what an earlier READ reads, or sends what that fetches.",
	"set IBV_SEND_FENCE on it, or wait for the earlier completion")
FINDING(MESSAGE_OVERWRITTEN, "message-overwritten", WARNING,
	"Another message landed on one whose completion had not been polled.",
	"give each outstanding request a buffer of its own")
FINDING(EARLY_PACKET, "early-packet", WARNING,
	"The peer's first packet came before the QP was in RTR, and was dropped.",
	"tell the peer to start only once this QP is in RTR")
FINDING(LATE_RECEIVE, "late-receive", WARNING,
	"The peer's first message came before any receive was posted.",
	"post receives before accepting, or before telling the peer to start")
FINDING(READ_DEPTH_DISAGREES, "read-depth-disagrees", WARNING,
	"A QP that posts READs or atomics allows itself more at once than its peer has room for.",
	"keep max_rd_atomic within the peer's max_dest_rd_atomic")
FINDING(MTU_DISAGREES, "mtu-disagrees", WARNING,
	"The two ends of a connection have different path MTUs.",
	"give both ends the same path_mtu")
FINDING(LOST_WAKEUP, "lost-wakeup", WARNING,
	"A completion came between an empty poll and the arming, and the program slept through it.",
	"poll once more after ibv_req_notify_cq, before waiting")
FINDING(USE_AFTER_DESTROY, "use-after-destroy", WARNING,
	"A QP, a CQ, an SRQ or an address handle is posted to, polled or named after it was destroyed.",
	"destroy it only once no thread can use it")

FINDING(LEAK, "leak", LEAK,
	"A context closes while it still has objects.",
	"")

/* clang-format on */
