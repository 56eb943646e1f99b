#!/usr/bin/python3
"""Open MPI over UCX's verbs transports, on one host and across four."""

import re
import shlex
import tempfile
import unittest
from pathlib import Path

from rig.hosts import NETDEV, have_namespaces, switched_hosts
from rig.processes import BUILD_DIR, on_device, run

PROGRAM = str(BUILD_DIR / "tests/stacks/mpi_check")
MPIRUN = ("mpirun --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
          " --mca pml ucx --mca osc ucx --mca pml_ucx_devices any --mca pml_ucx_tls any"
          " -x UCX_TLS=rc_v,ud_v,self").split()
REPORT = re.compile(r"^rank (\d+): checked; gave (\d+) bytes; the device sent (\d+)$", re.MULTILINE)
DEADLINE = 200


def write_remote_shell(path, hosts):
    """What mpirun calls in place of ssh."""
    cases = "".join(f'{host.address}) exec {shlex.join(host.enter)} sh -c "$*" ;;\n'
                    for host in hosts)
    path.write_text(f'#!/bin/sh\nhost=$1; shift\ncase $host in\n{cases}esac\nexit 1\n')
    path.chmod(0o755)


class OpenMpi(unittest.TestCase):
    def assert_data_went_through_the_device(self, output, ranks):
        reports = sorted(tuple(map(int, report)) for report in REPORT.findall(output))
        self.assertEqual([rank for rank, _, _ in reports], list(range(ranks)), output)
        for _, given, counted in reports:
            self.assertGreaterEqual(counted, given, output)
        self.assertNotRegex(output, r"softverbs: |UCX +(WARN|ERROR)")

    def test_eight_ranks_on_one_host(self):
        output = run([*MPIRUN, "-n", "8", *on_device(), PROGRAM], DEADLINE)
        self.assert_data_went_through_the_device(output, 8)

    @unittest.skipUnless(have_namespaces(), "network namespaces are forbidden")
    def test_two_ranks_on_each_of_four_hosts(self):
        with switched_hosts(4, mtu=1500) as hosts, tempfile.TemporaryDirectory() as directory:
            remote_shell = Path(directory, "remote-shell")
            write_remote_shell(remote_shell, hosts)
            output = run([*hosts[0].enter, *MPIRUN, "--mca", "plm_rsh_agent", str(remote_shell),
                          "--host", ",".join(f"{host.address}:2" for host in hosts), "-n", "8",
                          *on_device("--netdev", NETDEV), PROGRAM], DEADLINE)
        self.assert_data_went_through_the_device(output, 8)


if __name__ == "__main__":
    unittest.main(verbosity=2)
