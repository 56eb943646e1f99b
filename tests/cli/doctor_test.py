#!/usr/bin/python3
"""softverbs doctor, on a sound host and on hosts with something wrong."""

import os
import re
import unittest

from command import SOFTVERBS, CommandTest
from rig.hosts import as_ordinary_user
from rig.processes import Process

HOLD_PORT = """
import socket, time
holder = socket.socket(type=socket.SOCK_DGRAM)
holder.bind(("127.0.0.1", 4791))
print("bound", flush=True)
time.sleep(600)
"""


class Doctor(CommandTest):
    def assert_advises(self, output, subject, remedy):
        self.assertRegex(output, rf"warn +{subject} .*\n +remedy: .*{remedy}")

    def test_it_measures_each_link(self):
        for options, link in [([], "shared memory"), (["--no-shm"], "UDP"),
                              (["--set", "link_layer=InfiniBand"], "shared memory")]:
            output = self.succeeded(self.softverbs("doctor", *options))
            self.assertIn(f"over {link}", output)
            figures = re.findall(r"ok +(?:SEND latency|\w+ bandwidth) +([\d.]+) (us|GB/s)", output)
            self.assertEqual([unit for _, unit in figures], ["us", "GB/s", "GB/s"])
            self.assertTrue(output.endswith("The device works.\n"))

    def test_what_is_slow_gets_a_remedy_and_still_passes(self):
        cpu = min(os.sched_getaffinity(0))
        output = self.succeeded(self.execute("prlimit", "--nofile=100", "taskset", "-c", cpu,
                                             SOFTVERBS, "doctor"))
        self.assert_advises(output, "busy polling", "taskset")
        self.assert_advises(output, "descriptors", "ulimit -n")

    @unittest.skipUnless("setpriv" in as_ordinary_user(), "there is no second user")
    def test_another_users_hold_on_the_port_is_found(self):
        with Process([*as_ordinary_user(), "/usr/bin/python3", "-c", HOLD_PORT]) as holder:
            holder.wait_until(lambda: "bound" in holder.output(), "the port to be bound", 60)
            self.assert_advises(self.succeeded(self.softverbs("doctor")), "UDP port 4791", "--addr")

    def test_a_device_that_does_not_work_fails(self):
        for setting, words in [("max_qp=0", "ibv_create_qp"), ("max_msg_sz=4096", "request|post")]:
            result = self.softverbs("doctor", "--set", setting)
            self.assertEqual(result.returncode, 1)
            self.assertRegex(result.stdout, rf"FAIL +self-test .*({words})")

    def test_it_takes_no_operand(self):
        self.assert_refused(self.softverbs("doctor", "now"), "unexpected 'now'")


if __name__ == "__main__":
    unittest.main()
