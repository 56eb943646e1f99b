"""Latency and bandwidth by message size, beside UCX, as a table and a plot."""

from pathlib import Path

from compare import alternate, median
from places import Place, one_host, veth
from plot import Line, Panel, size_label, write_svg
from probes import (UCX_SHARED_MEMORY, UCX_TCP, perftest_bandwidth, perftest_latency, ucx_bandwidth,
                    ucx_latency)

SIZES = [8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 1 << 20]


def _sweep(where: str, place: Place, environment: list[str], budget: int,
           pairs: int) -> tuple[list[Line], list[Line]]:
    """Each run moves about `budget` bytes, counting 4 KiB for a message's fixed cost."""
    latency = [Line(f"softverbs, {where}", []), Line(f"UCX, {where}", [])]
    bandwidth = [Line(line.label, []) for line in latency]
    for size in SIZES:
        count = budget // (size + 4096)
        trips = count // 8
        for lines, comparison in (
            (latency, alternate(
                perftest_latency(place, "ib_send_lat", size, trips),
                ucx_latency(place, environment, "-t tag_lat", size, trips, with_p99=False), pairs)),
            (bandwidth, alternate(
                perftest_bandwidth(place, "ib_send_bw", size, count),
                ucx_bandwidth(place, environment, "-t tag_bw", size, count), pairs)),
        ):
            nearest = comparison.by_placement()[0]
            lines[0].values.append(median(nearest.figures))
            lines[1].values.append(median(nearest.peer_figures))
        print(f"  {where:<14} {size_label(size):>8} "
              f"{latency[0].values[-1]:9.3g} us (UCX {latency[1].values[-1]:7.3g}) "
              f"{bandwidth[0].values[-1]:9.3g} GB/s (UCX {bandwidth[1].values[-1]:7.3g})",
              flush=True)
    return latency, bandwidth


def plot_sizes(path: Path, pairs: int) -> None:
    print("\nsizes: ib_send_lat and ib_send_bw, beside UCX's tag_lat and tag_bw", flush=True)
    local = _sweep("shared memory", one_host, UCX_SHARED_MEMORY, 2 << 30, pairs)
    remote = _sweep("veth", veth(9000), UCX_TCP, 512 << 20, pairs)
    write_svg(path, SIZES, [Panel("SEND latency (µs)", local[0] + remote[0]),
                            Panel("SEND bandwidth (GB/s)", local[1] + remote[1])])
    print(f"  The plot is {path}")
