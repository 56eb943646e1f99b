/*
 * Every freedom that the strict device uses: QUIRK(constant, name, family, when, rule, source,
 * NICs, fix). A quirk that widely used software relies on never seeing is on only when NAMED.
 *
 * A seed's choices depend on a quirk's name and not on its row, so rows may come and go.
 */
/* clang-format off */

QUIRK(WRITE_PASSES_READ, "write-passes-read", ORDER, DEFAULT,
      "A WRITE, SEND or atomic may overtake an earlier READ of its QP.",
      "IBA, work request operation ordering", "Any",
      "Set IBV_SEND_FENCE on the later request, or wait for the READ's completion.")
QUIRK(QP_PASSES_QP, "qp-passes-qp", ORDER, DEFAULT,
      "A request may overtake an earlier one of another QP, even with a fence.",
      "IBA, work request operation ordering", "Any",
      "Post the data and its notification on one QP.")
QUIRK(INVALIDATE_PASSES, "invalidate-passes", ORDER, DEFAULT,
      "A local invalidation may take effect before the earlier requests of its QP are done.",
      "IBA, work request operation ordering", "Any",
      "Set IBV_SEND_FENCE on the invalidation.")
QUIRK(RECEIVE_PASSES_SEND, "receive-passes-send", ORDER, DEFAULT,
      "The answer to a request may complete before the request does.",
      "IBA, completion ordering", "Any",
      "Expect the completions of different queues in any order, and tell them apart by wr_id.")
QUIRK(RELAXED_ORDERING, "relaxed-ordering", ORDER, DEFAULT,
      "In a region with IBV_ACCESS_RELAXED_ORDERING, the bytes of WRITEs may land in any order.",
      "ibv_reg_mr(3)", "Any that honours the flag",
      "Announce the data with a SEND, an immediate or an atomic, or register without the flag.")
QUIRK(UNORDERED_BYTES, "unordered-bytes", ORDER, NAMED,
      "The last bytes of a WRITE may land before its first, in any region.",
      "ibv_query_qp_data_in_order(3)", "EFA",
      "Announce the data with a SEND, an immediate or an atomic.")
QUIRK(WRITE_PASSES_WRITE, "write-passes-write", ORDER, NAMED,
      "A WRITE may become visible before an earlier WRITE of its QP, in any region.",
      "ibv_query_qp_data_in_order(3)", "Any that places data out of order",
      "Announce the data with a SEND, an immediate or an atomic.")
QUIRK(ACK_PASSES_DATA, "ack-passes-data", ORDER, NAMED,
      "A WRITE may complete before its data is visible at the target.",
      "IBA, acknowledgements", "Any",
      "Wait for a READ behind the WRITE, or notify on the WRITE's own QP.")

QUIRK(LATE_START, "late-start", TIME, DEFAULT,
      "A request may start, and its buffer be read, at any time until its completion is polled.",
      "ibv_post_send(3)", "Any",
      "Keep the buffer, its region and the QP as they are until then, or send inline.")
QUIRK(LATE_DATA, "late-data", TIME, DEFAULT,
      "The data of a READ, an atomic or a receive may be missing until its completion is polled.",
      "ibv_post_send(3), ibv_post_recv(3)", "Any",
      "Use the buffer only after polling the request's own completion, or a later one of its queue.")
QUIRK(LATE_COMPLETION, "late-completion", TIME, DEFAULT,
      "A completion may show some time after its work was done, and so may a flush.",
      "ibv_poll_cq(3)", "Any",
      "Poll until the completion comes: an empty CQ does not mean that the work is over.")
QUIRK(LONG_STALL, "long-stall", TIME, DEFAULT,
      "Now and then a send queue stands still for tens of milliseconds.",
      "IBA, retries and flow control", "Any",
      "Wait for completions, not for a time or a number of polls.")
QUIRK(SLOW_CALLS, "slow-calls", TIME, DEFAULT,
      "Connecting a QP, or posting its first receive, may take longer than the peer needs to send.",
      "ibv_modify_qp(3), ibv_post_recv(3)", "Any",
      "Post receives and reach RTR before the peer may send.")
QUIRK(COMPLETION_BEFORE_ARMING, "completion-before-arming", TIME, DEFAULT,
      "A completion may arrive between an empty poll and the arming, and then raises no event.",
      "ibv_req_notify_cq(3)", "Any",
      "Poll once more after ibv_req_notify_cq, before sleeping.")
QUIRK(EXTRA_EVENT, "extra-event", TIME, DEFAULT,
      "A completion event may find the CQ empty.",
      "ibv_get_cq_event(3)", "mlx5",
      "Treat an event as a reason to poll, and not as a completion.")

QUIRK(FAILED_WC_GARBAGE, "failed-wc-garbage", CONTENTS, DEFAULT,
      "A failed completion defines only wr_id, status, qp_num and vendor_err.",
      "ibv_poll_cq(3)", "mlx5",
      "Look at the status first, and tell requests apart by wr_id.")
QUIRK(UNUSED_WC_GARBAGE, "unused-wc-garbage", CONTENTS, DEFAULT,
      "A completion's fields are undefined unless its opcode, flags and QP type give them a meaning.",
      "ibv_poll_cq(3), ibv_create_cq_ex(3)", "mlx5",
      "Read byte_len of receives, READs and atomics, imm_data with its flag, and src_qp on UD.")
QUIRK(BUFFER_GARBAGE, "buffer-garbage", CONTENTS, DEFAULT,
      "The buffer of a READ, an atomic or a receive may hold anything until its completion is polled.",
      "ibv_post_send(3), ibv_post_recv(3)", "Any",
      "Leave the buffer alone from the post until the completion is polled.")
QUIRK(GRH_GARBAGE, "grh-garbage", CONTENTS, DEFAULT,
      "Of the 40 bytes before a datagram, 20 are undefined over IPv4, and all without a GRH.",
      "ibv_post_recv(3)", "Any",
      "Let ibv_init_ah_from_wc read them, and take the message from byte 40.")
QUIRK(DEVICE_MEMORY_GARBAGE, "device-memory-garbage", CONTENTS, DEFAULT,
      "New device memory may hold anything.",
      "ibv_alloc_dm(3)", "None known",
      "Fill it with ibv_memcpy_to_dm first.")
QUIRK(STALE_COMPLETIONS, "stale-completions", CONTENTS, DEFAULT,
      "The completions of a destroyed QP may stay in its CQs.",
      "IBA, destroy queue pair", "Soft-RoCE",
      "Take the QP to ERR and poll all its completions before destroying it.")

QUIRK(EXACT_DEPTHS, "exact-depths", GRANTS, DEFAULT,
      "A QP, an SRQ or a CQ may hold no more entries than were asked for.",
      "ibv_create_qp(3), ibv_create_srq(3), ibv_create_cq(3)", "iWARP NICs",
      "Ask for the most that can be outstanding, or use the size that the call returns.")
QUIRK(EXACT_SGES, "exact-sges", GRANTS, DEFAULT,
      "A request may have no more scatter/gather entries or inline bytes than were asked for.",
      "ibv_create_qp(3)", "None known",
      "Ask for them in max_send_sge, max_recv_sge and max_inline_data.")
QUIRK(EXACT_READ_DEPTH, "exact-read-depth", GRANTS, DEFAULT,
      "A responder may refuse more READs and atomics at once than its max_dest_rd_atomic.",
      "ibv_modify_qp(3)", "mlx5",
      "Keep max_rd_atomic within the peer's max_dest_rd_atomic.")
QUIRK(SMALL_LIMITS, "small-limits", GRANTS, DEFAULT,
      "A device may take only 16 READs at once on a QP, and have only 2 completion vectors.",
      "ibv_query_device(3), ibv_create_cq(3)", "mlx5",
      "Stay within max_qp_rd_atom, max_qp_init_rd_atom and num_comp_vectors.")
QUIRK(MEMLOCK, "memlock", GRANTS, DEFAULT,
      "Registered memory counts against RLIMIT_MEMLOCK, unless the process has CAP_IPC_LOCK.",
      "Linux", "All",
      "Register less, or raise `ulimit -l`.")
QUIRK(BARE_DEVICE, "bare-device", GRANTS, NAMED,
      "Atomics, windows, XRC, on-demand paging, device memory, tags, timestamps and more "
      "than 101 inline bytes are optional.",
      "ibv_query_device_ex(3)", "EFA, iWARP NICs",
      "Query the device before using them.")

QUIRK(DISTINCT_KEYS, "distinct-keys", IDENTITY, DEFAULT,
      "A region's lkey and rkey may differ.",
      "ibv_reg_mr(3)", "EFA",
      "Give peers the rkey, and put the lkey in scatter/gather entries.")
QUIRK(LINK_LOCAL_GID, "link-local-gid", IDENTITY, DEFAULT,
      "GID 0 may be a link-local RoCE v1 address, with the IP addresses further on.",
      "ibv_query_gid_ex(3)", "mlx5",
      "Find the GID by its type and address, and set sgid_index to its index.")
QUIRK(SMALL_MTU, "small-mtu", IDENTITY, DEFAULT,
      "The active MTU may be 1,024, as on Ethernet without jumbo frames.",
      "ibv_query_port(3)", "Any RoCE NIC",
      "Keep path_mtu and datagrams within the active_mtu of both ports.")
QUIRK(ATOMIC_HCA, "atomic-hca", IDENTITY, DEFAULT,
      "An atomic may be atomic only against the device's own, and not against the processor.",
      "ibv_query_device(3)", "mlx5",
      "Change the word only through the device, by a QP to itself if need be.")
QUIRK(CHECKED_FIELDS, "checked-fields", IDENTITY, DEFAULT,
      "A device may refuse a value that is outside its enum or field, or a flag that does not apply.",
      "ibv_create_ah(3), ibv_post_send(3)", "mlx5, Soft-RoCE",
      "Zero each struct first, and use the enums' constants.")
QUIRK(PROMPT_REJECT, "prompt-reject", IDENTITY, DEFAULT,
      "A connection request that nobody listens for is rejected at once.",
      "Linux", "All",
      "Listen before telling the client to connect, or have the client try again.")
QUIRK(BARE_CM, "bare-cm", IDENTITY, NAMED,
      "The connection manager waits for no thread, and answers no disconnect for the program.",
      "Linux", "All",
      "Join the event thread before closing its channel, and call rdma_disconnect on DISCONNECTED.")
QUIRK(BUNCHED_COMPLETIONS, "bunched-completions", IDENTITY, DEFAULT,
      "One poll may find the completions of several large messages.",
      "ibv_poll_cq(3)", "Any",
      "Handle every completion that a poll returns.")

/* clang-format on */
