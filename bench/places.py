"""Where a benchmark's two ends run: on one host, across a veth pair, or on the kernel's device."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from rig.hosts import NETDEV, Host, host, linked_hosts
from rig.processes import SOFTVERBS, Process, on_device, run


@dataclass(frozen=True)
class Ends:
    server: Host
    client: Host
    # The words that give a verbs program its device, and perftest's options to choose it.
    launcher: list[str]
    perftest_options: list[str] = field(default_factory=list)


Place = Callable[[], contextlib.AbstractContextManager[Ends]]


@contextlib.contextmanager
def one_host() -> Iterator[Ends]:
    with host() as both:
        yield Ends(both, both, on_device())


def one_host_with(*options: str) -> Place:
    @contextlib.contextmanager
    def place() -> Iterator[Ends]:
        with host() as both:
            yield Ends(both, both, on_device(*options))
    return place


@contextlib.contextmanager
def healed_host() -> Iterator[Ends]:
    """Its processes have had a rule for all, which is cleared."""
    with host() as both, Process([*both.enter, *on_device(), "ibv_asyncwatch"]) as holder:
        holder.wait_until(lambda: "ibv_asyncwatch" in run([*both.enter, SOFTVERBS, "status"]),
                          "the device to be opened", 10)
        run([*both.enter, SOFTVERBS, "inject", "--all", "drop"])
        run([*both.enter, SOFTVERBS, "clear"])
        yield Ends(both, both, on_device())


def veth(mtu: int, loss_percent: int = 0) -> Place:
    @contextlib.contextmanager
    def place() -> Iterator[Ends]:
        with linked_hosts(mtu) as (server, client):
            if loss_percent:
                _lose_packets(server, loss_percent)
                _lose_packets(client, loss_percent)
            yield Ends(server, client, on_device("--netdev", NETDEV))
    return place


def _lose_packets(member: Host, percent: int) -> None:
    """Segmentation offload is turned off, or the filter would see and drop whole trains."""
    member.run(f"ethtool -K {NETDEV} tso off gso off tx-udp-segmentation off;"
               "nft 'add table inet loss;"
               " add chain inet loss input { type filter hook input priority 0; };"
               f" add rule inet loss input numgen random mod 100 < {percent} drop'")


@contextlib.contextmanager
def guest_softverbs() -> Iterator[Ends]:
    yield Ends(Host(None), Host(None), on_device())


@contextlib.contextmanager
def guest_kernel_device() -> Iterator[Ends]:
    """GID 1 of the guest's rxe0 is its IPv4 address."""
    yield Ends(Host(None), Host(None), [], ["--ib-dev=rxe0", "--gid-index=1"])
