"""Programs run in the background, and servers paired with their clients."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

SOURCE_DIR = Path(__file__).resolve().parents[2]
BUILD_DIR = Path(os.environ.get("SV_BUILD_DIR", SOURCE_DIR / "build")).resolve()
SOFTVERBS = os.environ.get("SOFTVERBS", str(BUILD_DIR / "bin/softverbs"))

TCP_LISTEN = "0A"
ROCE_PORT = 4791
FIRST_EPHEMERAL_PORT = 32768
# The name that a listening CM id holds in the registry: port space, port, address and slot.
CM_LISTENER = re.compile(r"@softverbs/.*/cm/\w+/\w+/(any[46]?|\w{32})/\d+")


class Failure(Exception):
    """A program did not do what was expected. The message holds its output."""


def on_device(*options: str, command: str = SOFTVERBS) -> list[str]:
    """The words that run a program on softverbs."""
    return [command, "run", *options, "--"]


class Process:
    """A command in a session of its own. Leaving the `with` block kills the whole session."""

    def __init__(self, argv: Sequence[str], cwd: Path | None = None) -> None:
        self.argv = list(argv)
        self._log = tempfile.TemporaryFile("a+b")
        self._child = subprocess.Popen(argv, cwd=cwd, stdin=subprocess.DEVNULL, stdout=self._log,
                                       stderr=subprocess.STDOUT, start_new_session=True)
        self.pid = self._child.pid

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *exception: object) -> None:
        # The leader is reaped last, so the session's id cannot have passed to a stranger.
        for member in self.members():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(member.name), signal.SIGKILL)
        self._child.wait()
        self._log.close()

    def output(self) -> str:
        """Everything written to stdout and stderr so far."""
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def status(self) -> int | None:
        """The exit status as a shell would give it, or None while the command runs."""
        end = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if end is None:
            return None
        return end.si_status if end.si_code == os.CLD_EXITED else 128 + end.si_status

    def failure(self, what: str) -> Failure:
        return Failure(f"{what}\n$ {shlex.join(self.argv)}\n{self.output()[-6000:]}")

    def wait_until(self, condition: Callable[[], bool], what: str, timeout: float) -> None:
        """Waits for a condition that the running command will bring about."""
        deadline = time.monotonic() + timeout
        while True:
            status = self.status()
            if condition():
                return
            if status is not None:
                raise self.failure(f"exit status {status} while waiting for {what}")
            if time.monotonic() > deadline:
                raise self.failure(f"waited {timeout:g} s for {what}")
            time.sleep(0.02)

    def finish(self, timeout: float) -> str:
        """Waits for the command to succeed, and returns its output."""
        self.wait_until(lambda: self.status() is not None, "the command to end", timeout)
        if self.status() != 0:
            raise self.failure(f"exit status {self.status()}")
        return self.output()

    def members(self) -> Iterator[Path]:
        """The /proc directory of each process in the session, and of their descendants."""
        parents, found = {}, set()
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                stat = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                parents[pid] = int(stat[1])
                if int(stat[3]) == self.pid:
                    found.add(pid)
        while children := {pid for pid in parents if parents[pid] in found} - found:
            found |= children
        return (Path(f"/proc/{pid}") for pid in found)

    def cpu_seconds(self) -> float:
        """The time that the session's present threads have spent running."""
        return sum(int(path.read_text().split()[0]) for member in self.members()
                   for path in member.glob("task/*/schedstat")) / 1e9

    def is_listening(self) -> bool:
        """Whether a client may connect, over TCP or UDP or through the connection manager."""
        try:
            return any(_is_listening(member) for member in self.members())
        except OSError:  # A process or a descriptor went away under the scan.
            return False


def _is_listening(process: Path) -> bool:
    own = {os.readlink(fd) for fd in (process / "fd").iterdir()}

    def sockets(table: str, inode_column: int) -> list[list[str]]:
        path = process / "net" / table
        lines = path.read_text(errors="replace").splitlines()[1:] if path.exists() else []
        return [row for row in map(str.split, lines) if f"socket:[{row[inode_column]}]" in own]

    udp_ports = {int(row[1].partition(":")[2], 16) for row in sockets("udp", 9)} - {ROCE_PORT}
    return (any(row[3] == TCP_LISTEN for row in sockets("tcp", 9) + sockets("tcp6", 9))
            or any(port < FIRST_EPHEMERAL_PORT for port in udp_ports)
            or any(CM_LISTENER.fullmatch(row[-1]) for row in sockets("unix", 6)))


def run(argv: Sequence[str], timeout: float = 60, cwd: Path | None = None) -> str:
    """Runs a command that must succeed, and returns its output."""
    with Process(argv, cwd) as process:
        return process.finish(timeout)


def run_pair(server_argv: Sequence[str], client_argv: Sequence[str], timeout: float = 60,
             cwd: Path | None = None, server_exits: bool = True) -> tuple[str, str]:
    """Runs a server, and its client once it listens. Returns their outputs, in that order."""
    with Process(server_argv, cwd) as server:
        server.wait_until(server.is_listening, "the server to listen", timeout)
        try:
            client_output = run(client_argv, timeout, cwd)
        except Failure as failure:
            raise server.failure(f"{failure}\nThe server:") from None
        return server.finish(timeout) if server_exits else server.output(), client_output
