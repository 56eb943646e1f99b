#!/usr/bin/python3
"""One UCX job over two devices at once."""

import unittest

from rig.hosts import host
from rig.processes import on_device, run, run_pair

MESSAGES, SIZE = 100, 1 << 20


class MultiRail(unittest.TestCase):
    def test_ucx_spreads_large_messages_over_both_devices(self):
        with host() as only:
            launcher = [*only.enter, *on_device("--devices", "2")]
            perftest = [*launcher, "env", "UCX_TLS=rc_v,ud_v", "UCX_NET_DEVICES=soft0:1,soft1:1",
                        "sh", "-c", 'exec ucx_perftest "$@" </dev/ptmx', "sh"]
            run_pair(perftest, [*perftest, "127.0.0.1", "-t", "tag_bw", "-n", str(MESSAGES),
                                "-w", "1", "-s", str(SIZE)], 120)
            for device in ("soft0", "soft1"):
                path = f"/sys/class/infiniband/{device}/ports/1/hw_counters/sent_bytes"
                self.assertGreater(int(run([*launcher, "cat", path])), MESSAGES * SIZE // 3, device)


if __name__ == "__main__":
    unittest.main(verbosity=2)
