#!/usr/bin/python3
"""Runs programs between softverbs and Linux's Soft-RoCE in a guest, each side serving in turn.

Arguments name the cases to run; the default is all of them.
"""

import contextlib
import itertools
import json
import os
import re
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from guest_agent import publish
from rig.hosts import have_namespaces
from rig.processes import BUILD_DIR, SOURCE_DIR, Failure, Process, on_device, run

HERE = Path(__file__).resolve().parent
TAP = "tap0"
BOOT_SECONDS = 300
CASE_SECONDS = 90
SKIPPED = 77


@dataclass(frozen=True)
class Case:
    """In a command, {gid} is its own side's GID index; {ipv4} and {ipv6} are the server's."""
    name: str
    server: str
    client: str
    client_prints: str
    server_exits: bool = True


def symmetric(name, command, client_prints):
    return Case(name, command, command + " {ipv4}", client_prints)


def pingpong(kind, size):
    return symmetric(f"{kind}_pingpong", f"ibv_{kind}_pingpong -g {{gid}} -n 20 -s {size} -c",
                     r"^20 iters in ")


def perftest(name, size, options=""):
    sizing = "" if "atomic" in name else f"-s {size}"
    return symmetric(name + options.replace(" ", ""),
                     f"{name} -x {{gid}} -F -n 50 {sizing} {options}", rf"^ *{size} +50 +[0-9]")


def rping(name, address):
    return Case(name, f"rping -s -a {address} -V -C 5 -S 5000",
                f"rping -c -a {address} -V -v -C 5 -S 5000", r"^ping data: rdma-ping-4: ")


def example(name, server_text, client_text):
    program = shlex.quote(str(BUILD_DIR / "examples" / name))
    return Case(name, f"{program} --listen {{ipv4}}:7471 {server_text}",
                f"{program} --connect {{ipv4}}:7471 {client_text}", r"^greetings$", False)


CASES = [
    pingpong("rc", 10000),
    pingpong("uc", 10000),
    pingpong("ud", 1000),
    rping("rping", "{ipv4}"),
    rping("rping_ipv6", "{ipv6}"),
    Case("ucmatose", "ucmatose -b {ipv4} -c 2", "ucmatose -s {ipv4} -c 2", r"^return status 0$"),
    Case("udaddy", "udaddy -b {ipv4}", "udaddy -s {ipv4}", r"^return status 0$"),
    perftest("ib_write_bw", 65536),
    perftest("ib_read_bw", 65536),
    perftest("ib_atomic_bw", 8),
    perftest("ib_atomic_bw", 8, "-A CMP_AND_SWAP"),
    example("echo", "", "greetings"),
    example("remote_read", "greetings", ""),
]


class Softverbs:
    name, gid, ipv4, ipv6 = "softverbs", 0, "10.77.0.2", "fd77::2"

    def start(self, argv, server):
        return Process([*on_device("--netdev", TAP, "--log", "info"), *argv])


class Kernel:
    """The guest's GID 0 is its link-local address."""
    name, gid, ipv4, ipv6 = "Soft-RoCE", 1, "10.77.0.1", "fd77::1"

    def __init__(self, guest, directory):
        self.guest = guest
        self.jobs = (directory / f"{number}.job" for number in itertools.count())

    @contextlib.contextmanager
    def start(self, argv, server):
        job = next(self.jobs)
        publish(job, {"argv": argv, "server": server})
        try:
            yield GuestProcess(self.guest, job, argv)
        finally:
            job.with_suffix(".stop").touch()


class GuestProcess:
    """As much of rig's Process as the cases need."""

    def __init__(self, guest, job, argv):
        self.guest, self.job, self.argv = guest, job, argv

    def is_listening(self):
        return self.job.with_suffix(".listening").exists()

    def wait_until(self, condition, what, timeout):
        self.guest.wait_until(condition, what, timeout)

    def result(self, timeout):
        path = self.job.with_suffix(".result")
        self.wait_until(path.exists, f"{self.argv[0]} to end in the guest", timeout)
        return json.loads(path.read_text())

    def failure(self, what):
        self.job.with_suffix(".stop").touch()
        output = self.result(CASE_SECONDS)["output"]
        return Failure(f"{what}\nguest$ {shlex.join(self.argv)}\n{output[-6000:]}")

    def finish(self, timeout):
        try:
            result = self.result(timeout)
        except Failure as failure:
            raise self.failure(str(failure)) from None
        if result["status"] != 0:
            raise self.failure(f"exit status {result['status']}")
        return result["output"]


def play(case, server_side, client_side):
    def words(command, side):
        return [word.format(gid=side.gid, ipv4=server_side.ipv4, ipv6=server_side.ipv6)
                for word in shlex.split(command)]

    with server_side.start(words(case.server, server_side), server=True) as server:
        try:
            server.wait_until(server.is_listening, "the server to listen", CASE_SECONDS)
            with client_side.start(words(case.client, client_side), server=False) as client:
                output = client.finish(CASE_SECONDS)
        except Failure as failure:
            raise server.failure(f"{failure}\nThe server:") from None
        if not re.search(case.client_prints, output, re.MULTILINE):
            raise server.failure(f"the client did not print {case.client_prints}:\n{output}")
        if case.server_exits:
            output += server.finish(CASE_SECONDS)
        # The pingpongs report wrong data, but still exit 0.
        if "invalid data" in output:
            raise Failure(output)


@contextlib.contextmanager
def booted_kernel():
    run(["sh", "-ec", f"ip tuntap add {TAP} mode tap; ip addr add {Softverbs.ipv4}/24 dev {TAP};"
                      f"ip addr add {Softverbs.ipv6}/64 dev {TAP} nodad; ip link set {TAP} up"])
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        argv = [str(HERE / "rxe-guest"), "--tap", TAP, "--timeout", "850",
                "--addr", f"{Kernel.ipv4}/24", "--addr", f"{Kernel.ipv6}/64",
                "--share", name, "--share", str(BUILD_DIR),
                "--", "/usr/bin/python3", "-BS", str(HERE / "guest_agent.py"), name]
        # The guest script cannot clean up after itself when it is killed.
        with Process(["env", f"TMPDIR={name}", *argv], cwd=SOURCE_DIR) as guest:
            guest.wait_until((directory / "ready").exists, "the guest to boot", BOOT_SECONDS)
            yield Kernel(guest, directory)


def main():
    cases = [case for case in CASES if case.name in sys.argv[1:] or not sys.argv[1:]]
    if not cases:
        sys.exit(f"the cases are: {' '.join(case.name for case in CASES)}")
    if not have_namespaces() or not os.access("/dev/net/tun", os.W_OK):
        print("skipped: the guest needs a network namespace and /dev/net/tun")
        return SKIPPED

    failed = 0
    with booted_kernel() as kernel:
        for case in cases:
            for server, client in itertools.permutations([Softverbs(), kernel]):
                try:
                    play(case, server, client)
                    print(f"ok   {case.name}, served by {server.name}", flush=True)
                except Failure as failure:
                    failed += 1
                    print(f"FAIL {case.name}, served by {server.name}: {failure}", flush=True)
    print(f"{2 * len(cases) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
