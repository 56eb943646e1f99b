#!/usr/bin/python3
"""Open MPI over UCX's verbs transports, on one host and across four."""

import re
import shlex
import tempfile
import unittest
from pathlib import Path

from rig.hosts import NETDEV, have_namespaces, host, switched_hosts
from rig.processes import BUILD_DIR, SOFTVERBS, on_device, run

PROGRAM = str(BUILD_DIR / "tests/stacks/mpi_check")
MPIRUN = ("mpirun --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
          " --mca pml ucx --mca osc ucx --mca pml_ucx_devices any --mca pml_ucx_tls any"
          " -x UCX_TLS=rc_v,ud_v,self").split()
REPORT = re.compile(r"^rank (\d+): checked; gave (\d+) bytes$", re.MULTILINE)
DEADLINE = 200


def write_remote_shell(path, hosts):
    """What mpirun calls in place of ssh."""
    cases = "".join(f'{member.address}) exec {shlex.join(member.enter)} sh -c "$*" ;;\n'
                    for member in hosts)
    path.write_text(f'#!/bin/sh\nhost=$1; shift\ncase $host in\n{cases}esac\nexit 1\n')
    path.chmod(0o755)


def counter(launcher, name):
    """The sum over all processes that have used the device on the launcher's host."""
    return int(run([*launcher, "cat", f"/sys/class/infiniband/soft0/ports/1/hw_counters/{name}"]))


class OpenMpi(unittest.TestCase):
    def run_eight_ranks(self, mpirun, launcher):
        """Returns the bytes that each rank gave to the others."""
        output = run([*mpirun, "-n", "8", *launcher, PROGRAM], DEADLINE)
        given = {int(rank): int(count) for rank, count in REPORT.findall(output)}
        self.assertEqual(sorted(given), list(range(8)), output)
        self.assertNotRegex(output, r"softverbs: |UCX +(WARN|ERROR)")
        return [given[rank] for rank in range(8)]

    def test_eight_ranks_on_one_host(self):
        with host() as only:
            given = self.run_eight_ranks([*only.enter, *MPIRUN], on_device())
            self.assertGreaterEqual(counter([*only.enter, *on_device()], "sent_bytes"), sum(given))

    def test_no_false_alarm_under_softverbs_test(self):
        with host() as only:
            run([*only.enter, SOFTVERBS, "test", "--runs", "3", "--timeout", "120", "--", *MPIRUN,
                 "-n", "4", PROGRAM], 2 * DEADLINE)

    @unittest.skipUnless(have_namespaces(), "network namespaces are forbidden")
    def test_two_ranks_on_each_of_four_hosts(self):
        with switched_hosts(4, mtu=1500) as hosts, tempfile.TemporaryDirectory() as directory:
            remote_shell = Path(directory, "remote-shell")
            write_remote_shell(remote_shell, hosts)
            given = self.run_eight_ranks(
                [*hosts[0].enter, *MPIRUN, "--mca", "plm_rsh_agent", str(remote_shell),
                 "--host", ",".join(f"{member.address}:2" for member in hosts)],
                on_device("--netdev", NETDEV))
            for index, member in enumerate(hosts):
                both_ranks = sum(given[2 * index:2 * index + 2])
                self.assertGreaterEqual(counter(member.on_device(), "sent_bytes"), both_ranks)
                # Most of it went to other hosts, in packets of at most 1 KiB.
                self.assertGreaterEqual(counter(member.on_device(), "udp_sent_pkts"),
                                        both_ranks / 2 / 1024)


if __name__ == "__main__":
    unittest.main(verbosity=2)
