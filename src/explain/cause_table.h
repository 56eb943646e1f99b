/*
 * Every reason for a refusal or an error completion: CAUSE(constant, number, name, errno, fix).
 *
 * The number appears in vendor_err and the name in the log, so neither changes once released.
 * `errno` is what a verb refused for this cause returns. `fix` may be empty.
 */
/* clang-format off */

/* 1 to 63: refused calls. */
CAUSE(BAD_ARGUMENT, 1, "bad-argument", EINVAL, "")
CAUSE(BAD_HANDLE, 2, "bad-handle", ENOENT, "")
CAUSE(BAD_OBJECT, 3, "bad-object", EINVAL, "")
CAUSE(IN_USE, 4, "in-use", EBUSY, "destroy those first")
CAUSE(UNSUPPORTED, 5, "unsupported", EOPNOTSUPP, "")
CAUSE(OVER_LIMIT, 6, "over-limit", EINVAL, "")
CAUSE(TOO_MANY_OBJECTS, 7, "too-many-objects", ENOMEM, "")
CAUSE(NO_MEMORY, 8, "no-memory", ENOMEM, "")
CAUSE(SYSTEM, 9, "system-error", EIO, "")
CAUSE(NO_SLOT, 10, "no-slot", ENOMEM, "end a process that uses the device")
CAUSE(BAD_PORT, 11, "bad-port", EINVAL, "")
CAUSE(EMPTY_GID, 12, "empty-gid", ENODATA, "")
CAUSE(NEEDS_GRH, 13, "needs-grh", EINVAL,
      "set is_global and a GID (the pingpongs take -g 0), or run with --set link_layer=InfiniBand")
CAUSE(BAD_ACCESS_FLAGS, 14, "bad-access-flags", EINVAL, "")
CAUSE(BAD_RANGE, 15, "bad-range", EFAULT, "")
CAUSE(BAD_TRANSITION, 16, "bad-transition", EINVAL, "")
CAUSE(MISSING_ATTRIBUTE, 17, "missing-attribute", EINVAL, "")
CAUSE(EXTRA_ATTRIBUTE, 18, "extra-attribute", EINVAL, "")
CAUSE(BAD_ATTRIBUTE, 19, "bad-attribute", EINVAL, "")
CAUSE(BAD_STATE, 20, "bad-state", EINVAL, "")
CAUSE(BAD_OPCODE, 21, "bad-opcode", EINVAL, "")
CAUSE(QUEUE_FULL, 22, "queue-full", ENOMEM,
      "a slot is free only once its own or a later completion has been polled")
CAUSE(TOO_MANY_SGES, 23, "too-many-sges", EINVAL, "")
CAUSE(INLINE_TOO_LONG, 24, "inline-too-long", EINVAL, "")
CAUSE(INHERITED, 25, "inherited", EINVAL, "create queue pairs after fork, in the process that uses them")
CAUSE(EXISTS, 26, "exists", EINVAL, "")
CAUSE(NOT_FOUND, 27, "not-found", EINVAL, "")
CAUSE(WRONG_DOMAIN, 28, "wrong-domain", EPERM, "")
CAUSE(NO_ANSWER, 29, "no-answer", ETIMEDOUT, "")
CAUSE(BAD_CONFIGURATION, 30, "bad-configuration", EINVAL, "")
CAUSE(DEVICE_FAILED, 31, "device-failed", EIO, "")
CAUSE(INJECTED, 32, "injected", EIO, "")
CAUSE(REENTERED, 33, "reentered", EDEADLK, "have the handler set a flag, and make the call later")
CAUSE(MEMLOCK, 34, "memlock", ENOMEM, "register less, or raise `ulimit -l`")
CAUSE(VENDOR_API, 47, "vendor-api", EOPNOTSUPP, "have the program use plain verbs")
CAUSE(CONTEXT_CLOSED, 40, "context-closed", EBADF, "call ibv_close_device last, and once")
CAUSE(NO_SUCH_XRCD, 48, "no-such-xrcd", EAGAIN, "pass O_CREAT to make it")

/* 64 to 127: failed work requests. */
CAUSE(FLUSHED, 64, "flushed", EIO, "")
CAUSE(UNKNOWN_KEY, 65, "unknown-key", EFAULT, "")
CAUSE(KEY_OF_OTHER_PD, 66, "key-of-other-pd", EPERM, "")
CAUSE(OUT_OF_BOUNDS, 67, "out-of-bounds", EFAULT, "")
CAUSE(NO_RIGHTS, 68, "no-rights", EPERM, "")
CAUSE(UNMAPPED, 69, "unmapped", EFAULT, "deregister memory before freeing or protecting it")
CAUSE(MESSAGE_TOO_LONG, 70, "message-too-long", EIO, "")
CAUSE(RECEIVE_TOO_SMALL, 71, "receive-too-small", EIO, "post larger receives")
CAUSE(MISALIGNED, 72, "misaligned", EIO, "")
CAUSE(ATOMIC_LENGTH, 73, "atomic-length", EIO, "")
CAUSE(QP_ACCESS, 74, "qp-access", EIO, "set it in the responder's qp_access_flags")
CAUSE(MTU_MISMATCH, 75, "mtu-mismatch", EIO, "give both ends the same path_mtu")
CAUSE(BAD_SEQUENCE, 76, "bad-opcode-sequence", EIO, "")
CAUSE(BAD_LENGTH, 77, "bad-length", EIO, "")
CAUSE(TOO_MANY_READS, 78, "too-many-reads", EIO,
      "keep max_rd_atomic within the responder's max_dest_rd_atomic")
CAUSE(BAD_RESPONSE, 79, "bad-response", EIO, "")
CAUSE(NO_RECEIVE, 80, "no-receive", EIO, "post receives before the peer sends, or raise rnr_retry")
CAUSE(NO_ACK, 81, "no-ack", EIO, "check the peer's state, QP number, address and PSN")
CAUSE(PEER_GONE, 82, "peer-gone", EIO, "")
CAUSE(NO_SUCH_QP, 83, "no-such-qp", EIO, "check dest_qp_num")
CAUSE(PEER_NOT_READY, 84, "peer-not-ready", EIO, "")
CAUSE(PSN_MISMATCH, 85, "psn-mismatch", EIO, "sq_psn must equal the peer's rq_psn")
CAUSE(PEER_MISCONNECTED, 86, "peer-misconnected", EIO, "check both ends' dest_qp_num and QP type")
CAUSE(NETWORK_OFF, 87, "network-off", ENETUNREACH, "run with --netdev IF to reach other hosts")
CAUSE(REMOTE_NAK, 88, "remote-nak", EIO, "the peer's log has the reason")
CAUSE(BAD_BIND, 89, "bad-bind", EINVAL, "")
CAUSE(BAD_INVALIDATE, 90, "bad-invalidate", EINVAL, "")
CAUSE(BAD_SRQ_NUMBER, 91, "bad-srq-number", EIO, "")
CAUSE(TAG_CONSUMED, 92, "tag-consumed", EIO, "")
CAUSE(RENDEZVOUS_TOO_LONG, 93, "rendezvous-too-long", EIO, "")
CAUSE(CQ_OVERRUN, 94, "cq-overrun", EOVERFLOW,
      "make the CQ as large as all its queues together, or poll sooner")
CAUSE(BAD_QKEY, 95, "bad-qkey", EIO, "")
CAUSE(PEER_REFUSED, 96, "peer-refused", EACCES, "")
CAUSE(PEER_STALLED, 97, "peer-stalled", EIO, "")
CAUSE(WRONG_DEVICE, 99, "wrong-device", EIO, "use a GID of the device that the peer's QP is on")
CAUSE(UNACKED_EVENTS, 98, "unacked-events", EIO, "acknowledge every event that was read")
CAUSE(NO_EVENT_DUE, 100, "no-event-due", EIO, "arm the CQ, and then poll it until it is empty")

/* 128 to 191: the connection manager. */
CAUSE(PORT_IN_USE, 128, "port-in-use", EADDRINUSE, "softverbs status lists the listeners")
CAUSE(PORT_OVERLAPS, 129, "port-overlaps", EADDRNOTAVAIL, "softverbs status lists the listeners")
CAUSE(NO_FREE_PORT, 130, "no-free-port", EADDRNOTAVAIL, "destroy the ids that are finished")
CAUSE(FOREIGN_ADDRESS, 131, "foreign-address", EADDRNOTAVAIL, "ibv_devinfo -v lists its GIDs")
CAUSE(NO_ROUTE, 132, "no-route", ENETUNREACH, "")
CAUSE(NO_LISTENER, 133, "no-listener", ECONNREFUSED,
      "start the server first, and check its address, port and port space")
CAUSE(REJECTED, 134, "rejected", ECONNREFUSED, "")
CAUSE(CM_TIMEOUT, 135, "cm-timeout", ETIMEDOUT,
      "check that the peer runs, and that UDP port 4791 is open both ways")
CAUSE(PRIVATE_DATA_TOO_LONG, 136, "private-data-too-long", EINVAL, "")
CAUSE(WRONG_QP_TYPE, 137, "wrong-qp-type", ECONNREFUSED, "")
CAUSE(BACKLOG_FULL, 138, "backlog-full", EAGAIN, "read events sooner, or raise the backlog")
CAUSE(DISCONNECT_UNANSWERED, 139, "disconnect-unanswered", ETIMEDOUT,
      "call rdma_disconnect or rdma_destroy_id on DISCONNECTED")
CAUSE(ALREADY_ESTABLISHED, 140, "already-established", EISCONN, "")
CAUSE(UNKNOWN_OPTION, 141, "unknown-option", ENOSYS, "")
CAUSE(BAD_COMMAND, 142, "bad-command", EINVAL, "")
CAUSE(NO_ROOM_FOR_RESPONSE, 143, "no-room-for-response", ENOSPC, "")
CAUSE(INHERITED_CHANNEL, 144, "inherited-channel", EACCES,
      "create channels and ids after fork, in the process that uses them")
CAUSE(BAD_DATAGRAM, 145, "bad-datagram", EPROTO, "")
CAUSE(STALE_CONNECTION, 150, "stale-connection", ECONNREFUSED,
      "give each connection a QP number of its own")

/* 192 to 223: the network. */
CAUSE(UDP_PORT_IN_USE, 192, "udp-port-in-use", EADDRINUSE,
      "see who with `ss -ulpn` and `rdma link`, then stop it or take another address with --addr")
CAUSE(UDP_PORT_STALLED, 193, "udp-port-stalled", ETIMEDOUT,
      "resume or end the stopped process, or take another address with --addr")
CAUSE(UNREACHABLE, 194, "unreachable", ENETUNREACH,
      "check --netdev and the route, and that both GIDs are of one IP version")
CAUSE(PACKET_TOO_BIG, 195, "packet-too-big", EMSGSIZE,
      "keep path_mtu within the active MTU of both ports and of the path")
CAUSE(BAD_PACKET, 196, "bad-packet", EIO, "")

/* clang-format on */
