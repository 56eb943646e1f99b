"""The table of benchmarks: what is measured, beside which peer, and the goal."""

from dataclasses import dataclass

from places import (guest_kernel_device, guest_softverbs, healed_host, one_host, one_host_with,
                    veth)
from probes import (UCX_SHARED_MEMORY, UCX_TCP, Figure, Probe, crowded_latency, endpoint_latency,
                    floor, instructions, perftest_bandwidth, perftest_latency, perftest_rate,
                    program, system_calls, ucx_bandwidth, ucx_latency, ucx_rate)

KIB = 1 << 10
MIB = 1 << 20


@dataclass(frozen=True)
class Row:
    """With a peer, the goal bounds the ratio of the two figures; without, the figure itself."""
    name: str
    title: str
    unit: str
    probe: Probe
    peer_title: str = ""
    peer: Probe | None = None
    at_most: float | None = None
    at_least: float | None = None
    # A count, or a figure with little noise, is taken once.
    once: bool = False


@dataclass(frozen=True)
class Group:
    name: str
    title: str
    rows: list[Row]


JUMBO, STANDARD, LOSSY = veth(9000), veth(1500), veth(9000, loss_percent=1)

SEND_LATENCY = perftest_latency(one_host, "ib_send_lat", 8, 200_000)
SEND_RATE = perftest_rate(one_host, "ib_send_bw", 8, 4_000_000)
UCX_BANDWIDTH = ucx_bandwidth(one_host, UCX_SHARED_MEMORY, "-t tag_bw", MIB, 5000)
TWO_COPIES = floor("ring", "gigabytes_per_second")
UCX_GET_LATENCY = ucx_latency(one_host, [], "-t get -x cma -d memory -D zcopy", 8, 100_000)

HOST = Group("host", "One host, beside UCX over shared memory", [
    Row("send_lat", "ib_send_lat, 8 B", "us", SEND_LATENCY,
        "tag_lat", ucx_latency(one_host, UCX_SHARED_MEMORY, "-t tag_lat", 8, 500_000),
        at_most=1.15),
    Row("send_rate", "ib_send_bw, 8 B", "M/s", SEND_RATE,
        "tag_bw", ucx_rate(one_host, UCX_SHARED_MEMORY, "-t tag_bw", 8, 4_000_000), at_least=0.8),
    *(Row(f"{verb}_bw", f"ib_{verb}_bw, 1 MiB", "GB/s",
          perftest_bandwidth(one_host, f"ib_{verb}_bw", MIB, 5000),
          "tag_bw", UCX_BANDWIDTH, at_least=1.05) for verb in ("send", "write", "read")),
    *(Row(f"{verb}_floor", f"ib_{verb}_bw, 1 MiB", "GB/s",
          perftest_bandwidth(one_host, f"ib_{verb}_bw", MIB, 20_000),
          "two copies", TWO_COPIES, at_least=0.95) for verb in ("send", "write", "read")),
    *(Row(f"{verb}_lat", f"ib_{verb}_lat, 8 B", "us",
          perftest_latency(one_host, f"ib_{verb}_lat", 8, 20_000),
          "cma get", UCX_GET_LATENCY, at_most=0.3) for verb in ("read", "write")),
    Row("beside_bulk", "latency beside 1,024 bulk QPs", "us", program("crowd 1024", "median_us"),
        "1 QP", program("crowd 1", "median_us"), at_most=3),
])

INSTRUCTIONS = Group("instructions", "In the library for a message of 8 B, by callgrind", [
    Row("send_cost", "an inline SEND", "", instructions("send"), at_most=1000, once=True),
    *(Row(f"{mode}_cost", title, "", instructions(mode), once=True) for mode, title in {
        "write": "an inline WRITE", "read": "a READ", "srq": "a SEND to an SRQ",
        "ud": "a UD SEND", "wr": "a SEND by ibv_wr_*", "cq_ex": "a SEND, with extended CQs",
    }.items()),
])

NETWORK = Group("network", "A veth pair with MTU 9000, beside UCX over TCP", [
    Row("net_send_lat", "ib_send_lat, 8 B", "us", perftest_latency(JUMBO, "ib_send_lat", 8, 30_000),
        "tag_lat", ucx_latency(JUMBO, UCX_TCP, "-t tag_lat", 8, 30_000), at_most=1.5),
    Row("net_write_lat", "ib_write_lat, 8 B", "us",
        perftest_latency(JUMBO, "ib_write_lat", 8, 10_000),
        "ucp_put_lat", ucx_latency(JUMBO, UCX_TCP, "-t ucp_put_lat", 8, 10_000), at_most=0.9),
    Row("net_write_bw", "ib_write_bw, 64 KiB", "GB/s",
        perftest_bandwidth(JUMBO, "ib_write_bw", 64 * KIB, 30_000),
        "tag_bw", ucx_bandwidth(JUMBO, UCX_TCP, "-t tag_bw", 64 * KIB, 30_000), at_least=1.5),
    Row("net_beside_bulk", "latency beside 1,024 bulk QPs, on lo", "us",
        program("crowd 1024", "median_us", "--no-shm"),
        "1 QP", program("crowd 1", "median_us", "--no-shm")),
    *(Row(f"windowless_{rate}_{kind}", f"from a sender with no window, {kind}", "Gbit/s",
          program(f"windowless {rate} {kind}", "gigabits_per_second", "--addr=127.0.0.2"),
          f"offered at up to {rate}",
          program(f"windowless {rate} {kind}", "offered_gigabits_per_second", "--addr=127.0.0.2"))
      for rate, kind in ((2, "plain"), (100, "plain"), (100, "ecn"))),
])

SCALE = Group("scale", "Scale, on one host", [
    Row("many_qps", "ib_send_bw, 8 B, 1,000 QPs", "M/s",
        perftest_rate(one_host, "ib_send_bw --qp=1000", 8, 4000), "1 QP", SEND_RATE, at_least=0.7),
    Row("threads", "SENDs from 2 threads", "M/s", program("rate threads 2", "millions_per_second"),
        "2 processes", program("rate processes 2", "millions_per_second"), at_least=0.9),
    Row("armed_cq", "latency beside an idle armed CQ", "us",
        program("rate pingpong 2", "median_us"),
        "none", program("rate pingpong 0", "median_us"), at_most=1.15),
    Row("idle_peers", "latency, 60 idle peers", "us", program("scale latency 60", "median_us"),
        "none", program("scale latency 0", "median_us"), at_most=1.5),
    Row("qp_setup", "connect 10,000 QPs", "ms", program("scale connect 10000", "milliseconds"),
        "1,000", program("scale connect 1000", "milliseconds"), at_most=12),
    Row("registration", "register, 100,000 regions", "us",
        program("scale register 100000", "microseconds"),
        "none", program("scale register 0", "microseconds"), at_most=1.25),
    Row("qp_memory", "idle QP, depth 1", "B", program("scale footprint 1", "bytes"),
        at_most=2 * KIB, once=True),
    Row("deep_qp_memory", "idle QP, depth 4,096", "B", program("scale footprint 4096", "bytes"),
        at_most=2 * KIB, once=True),
    Row("allocations", "allocations in 100,000 round trips", "",
        program("scale allocations 100000", "allocations"), at_most=0, once=True),
    Row("system_calls", "system calls per round trip", "", system_calls(1_000_000),
        at_most=0.001, once=True),
    Row("crowded", "mean latency, 4 spinners on 2 cores", "us", crowded_latency(200_000)),
    Row("idle_cpu", "an idle connected process", "% CPU", program("scale idle 2", "cpu_percent"),
        at_most=1, once=True),
])


def limited_link(link: str, megabits: int) -> Row:
    """Two seconds' worth of WRITEs. Small ones keep perftest's rounding out of a low rate."""
    size = KIB if megabits < 100 else 4 * KIB if megabits < 10_000 else 64 * KIB
    options = ["--fault", f"link:rate={megabits}mbit", *(["--no-shm"] if link == "udp" else [])]
    bandwidth = perftest_bandwidth(one_host_with(*options), "ib_write_bw", size,
                                   megabits * 250_000 // size)
    return Row(f"link_{link}_{megabits}", f"ib_write_bw, limited, over {link}", "Mbit/s",
               lambda: Figure(bandwidth().value * 8000), "the rule", lambda: Figure(megabits),
               at_least=0.95, at_most=1.05, once=True)


FAULTS = Group("faults", "Under a link fault, and after the last rule is cleared", [
    *(limited_link(link, megabits) for link in ("shm", "udp")
      for megabits in (10, 100, 1000, 10_000)),
    Row("cleared_rate", "ib_send_bw, 8 B, rules cleared", "M/s",
        perftest_rate(healed_host, "ib_send_bw", 8, 4_000_000), "never any", SEND_RATE,
        at_least=0.95),
])

CM = Group("cm", "The connection manager, on one host", [
    Row("cm_rate", "connect and disconnect", "/s", program("cm_rate 3000", "per_second"),
        at_least=2000),
    Row("cm_descriptors", "descriptors gained in 10,000 cycles", "",
        program("cm_rate 10000", "descriptors"), at_most=0, once=True),
    # No allocation is smaller than 16 bytes, so less than that a cycle is no leak of one.
    Row("cm_memory", "memory gained per cycle", "B", program("cm_rate 10000", "bytes_per_cycle"),
        at_most=15, once=True),
])

ENDPOINT = Group("endpoint", "The endpoint library, beside raw verbs", [
    Row("endpoint_lat", "passive ping-pong, 8 B", "us", endpoint_latency(200_000),
        "ib_send_lat", SEND_LATENCY, at_most=1.1),
])

CONTEXT = Group("context", "Other conditions, and UCX's fastest raw transports", [
    Row("tuned_lat", "ib_send_lat, 8 B", "us", SEND_LATENCY,
        "posix am_lat", ucx_latency(one_host, [], "-t am_lat -x posix -d memory", 8, 500_000)),
    Row("tuned_rate", "ib_send_bw, 8 B", "M/s", SEND_RATE,
        "posix am_bw", ucx_rate(one_host, [], "-t am_bw -x posix -d memory", 8, 4_000_000)),
    Row("tuned_bw", "ib_write_bw, 1 MiB", "GB/s",
        perftest_bandwidth(one_host, "ib_write_bw", MIB, 5000),
        "cma put_bw",
        ucx_bandwidth(one_host, [], "-t put_bw -x cma -d memory -D zcopy", MIB, 5000)),
    Row("event_lat", "ib_send_lat, 8 B, on events", "us",
        perftest_latency(one_host, "ib_send_lat --events", 8, 20_000), "polling", SEND_LATENCY),
    Row("long_write_lat", "ib_write_lat, 64 KiB", "us",
        perftest_latency(one_host, "ib_write_lat", 64 * KIB, 5000),
        "ib_send_lat", perftest_latency(one_host, "ib_send_lat", 64 * KIB, 5000)),
    Row("mtu1500_bw", "ib_write_bw, 64 KiB, MTU 1500", "GB/s",
        perftest_bandwidth(STANDARD, "ib_write_bw", 64 * KIB, 15_000),
        "TCP tag_bw", ucx_bandwidth(STANDARD, UCX_TCP, "-t tag_bw", 64 * KIB, 15_000)),
    Row("lossy_bw", "ib_write_bw, 64 KiB, 1% loss", "GB/s",
        perftest_bandwidth(LOSSY, "ib_write_bw", 64 * KIB, 2000),
        "TCP tag_bw", ucx_bandwidth(LOSSY, UCX_TCP, "-t tag_bw", 64 * KIB, 2000)),
])

FLOORS = Group("floors", "The machine's floors, with no protocol", [
    Row("hop", "a cache line between cores", "us", floor("hop", "median_us")),
    Row("ring", "two copies through a ring", "GB/s", TWO_COPIES),
    Row("udp_lat", "UDP over veth, 8 B", "us", floor("udp-latency", "median_us", JUMBO)),
    Row("udp_bw", "UDP over veth, 4 KiB in trains", "GB/s",
        floor("udp-stream", "gigabytes_per_second", JUMBO)),
])

GUEST = Group("guest", "Inside a QEMU guest, emulated unless the host has KVM, beside Soft-RoCE", [
    Row("guest_send_lat", "ib_send_lat, 8 B", "us",
        perftest_latency(guest_softverbs, "ib_send_lat", 8, 2000),
        "rxe", perftest_latency(guest_kernel_device, "ib_send_lat", 8, 2000), at_most=0.2),
    Row("guest_write_bw", "ib_write_bw, 64 KiB", "GB/s",
        perftest_bandwidth(guest_softverbs, "ib_write_bw", 64 * KIB, 5000),
        "rxe", perftest_bandwidth(guest_kernel_device, "ib_write_bw", 64 * KIB, 300), at_least=10),
])

GROUPS = [HOST, INSTRUCTIONS, NETWORK, SCALE, FAULTS, CM, ENDPOINT, CONTEXT, FLOORS, GUEST]
