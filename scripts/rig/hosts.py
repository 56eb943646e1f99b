"""Network namespaces that stand for hosts, and users to run as. Needs scripts/isolate above it."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from rig.processes import SOFTVERBS, Failure, Process, on_device, run

NOBODY = 65534
NETDEV = "net0"
SUBNET = "10.88.0"
# /sys/class/net, which UCX reads, shows the interfaces of whoever mounted it.
OWN_SYSFS = ["sh", "-c", 'mount -t sysfs sysfs /sys 2>/dev/null; exec "$@"', "enter"]


def have_namespaces() -> bool:
    return "SV_SHARED_NETWORK" not in os.environ


class Host:
    """A network namespace. A command runs there after the words in `enter`."""

    def __init__(self, pid: int | None) -> None:
        self.pid = pid
        self.enter = [] if pid is None else [
            "nsenter", f"--target={pid}", "--net", "--uts", "unshare", "--mount", *OWN_SYSFS]
        self.address = "127.0.0.1"

    def run(self, command: str) -> str:
        return run([*self.enter, "sh", "-ec", command])

    def on_device(self) -> list[str]:
        """The words that run a program here, on softverbs speaking RoCE to the other hosts."""
        return [*self.enter, *on_device("--netdev", NETDEV)]


@contextlib.contextmanager
def host() -> Iterator[Host]:
    """A new host with only lo; the caller's own if namespaces are forbidden."""
    if not have_namespaces():
        yield Host(None)
        return
    script = "ip link set lo up && echo ready && exec sleep 3600"
    with Process(["unshare", "--net", "--uts", "sh", "-c", script]) as holder:
        holder.wait_until(lambda: "ready" in holder.output(), "a network namespace", 60)
        yield Host(holder.pid)


def _require_namespaces() -> None:
    if not have_namespaces():
        raise Failure("several hosts need network namespaces, which are forbidden here")


def _configure(member: Host, number: int, mtu: int) -> None:
    member.address = f"{SUBNET}.{number}"
    member.run(f"hostname host{number}; ip addr add {member.address}/24 dev {NETDEV};"
               f"ip link set {NETDEV} mtu {mtu} up")


def _wait_for_carrier(member: Host) -> None:
    member.run(f"until ip link show {NETDEV} | grep -q 'state UP'; do sleep 0.02; done")


@contextlib.contextmanager
def linked_hosts(mtu: int) -> Iterator[tuple[Host, Host]]:
    """Two hosts joined by a veth pair."""
    _require_namespaces()
    with host() as first, host() as second:
        first.run(f"ip link add {NETDEV} type veth peer name {NETDEV} netns {second.pid}")
        _configure(first, 1, mtu)
        _configure(second, 2, mtu)
        _wait_for_carrier(first)
        _wait_for_carrier(second)
        yield first, second


@contextlib.contextmanager
def switched_hosts(count: int, mtu: int) -> Iterator[list[Host]]:
    """Hosts joined by a bridge."""
    _require_namespaces()
    with contextlib.ExitStack() as stack:
        switch, *members = (stack.enter_context(host()) for _ in range(count + 1))
        switch.run("ip link add switch up type bridge")
        for number, member in enumerate(members, 1):
            switch.run(f"ip link add port{number} type veth peer name {NETDEV} netns {member.pid};"
                       f"ip link set port{number} mtu {mtu} master switch up")
            _configure(member, number, mtu)
        for member in members:
            _wait_for_carrier(member)
        yield members


def as_ordinary_user() -> list[str]:
    """The words that run a program without root's uid or any capability."""
    if os.geteuid() != 0:
        return []
    ranges = Path("/proc/self/uid_map").read_text().splitlines()
    mapped = sum(int(line.split()[2]) for line in ranges)
    if mapped > NOBODY:
        switch = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    else:
        switch = ["unshare", f"--map-user={NOBODY}", f"--map-group={NOBODY}"]
    return [*switch, "env", "-u", "HOME", "-u", "XDG_RUNTIME_DIR"]


def copy_for_everyone(directory: Path) -> str:
    """Copies the command and its library to where any user can run them; returns the command."""
    command = Path(SOFTVERBS)
    shutil.copytree(command.parents[1] / "lib/softverbs", directory / "lib/softverbs")
    (directory / "bin").mkdir()
    copy = str(shutil.copy(command, directory / "bin"))
    for path in [directory, *directory.rglob("*")]:
        path.chmod(0o755)
    return copy
