"""Ways to take one figure: from perftest, from ucx_perftest, or from a program in this folder."""

import os
import re
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from places import Place, one_host
from rig.hosts import NETDEV
from rig.processes import BUILD_DIR, Failure, on_device, run, run_pair

DEADLINE = 120
UCX_SHARED_MEMORY = ["UCX_TLS=posix,cma,self"]
UCX_TCP = ["UCX_TLS=tcp", f"UCX_NET_DEVICES={NETDEV}"]


@dataclass(frozen=True)
class Figure:
    value: float
    p99: float | None = None


Probe = Callable[[], Figure]


def _find(pattern: str, output: str) -> list[str]:
    found = re.findall(pattern, output, re.MULTILINE)
    if not found:
        raise Failure(f"no figure matching /{pattern}/ in:\n{output[-3000:]}")
    return found


def _perftest(place: Place, command: str, size: int, iterations: int) -> str:
    with place() as ends:
        argv = [*ends.launcher, *command.split(), *ends.perftest_options, "--CPU-freq",
                f"--size={size}", f"--iters={iterations}"]
        return run_pair([*ends.server.enter, *argv],
                        [*ends.client.enter, *argv, ends.server.address], DEADLINE)[1]


def _perftest_samples(place: Place, command: str, size: int, iterations: int,
                      average: Callable[[list[float]], float]) -> Figure:
    """Reads the raw samples, since perftest's summary rounds to 10 ns."""
    output = _perftest(place, f"{command} --report-unsorted", size, iterations)
    samples = sorted(map(float, _find(r"^\d+, ([-+.e\d]+)$", output)))
    return Figure(average(samples), samples[len(samples) * 99 // 100])


def perftest_latency(place: Place, command: str, size: int, iterations: int) -> Probe:
    """Microseconds, the median."""
    return lambda: _perftest_samples(place, command, size, iterations, statistics.median)


def perftest_rate(place: Place, command: str, size: int, iterations: int) -> Probe:
    """Millions of messages a second."""
    def probe() -> Figure:
        output = _perftest(place, f"{command} --noPeak", size, iterations)
        return Figure(float(_find(rf"^ *{size}\s+\d+\s+[.\d]+\s+[.\d]+\s+([.\d]+)", output)[0]))
    return probe


def _ucx(place: Place, environment: list[str], options: str, size: int,
         iterations: int) -> list[float]:
    """Iterations; percentile, mean and overall latency; then two bandwidths and two rates."""
    cpus = sorted(os.sched_getaffinity(0))
    argv = ["env", *environment, "ucx_perftest"]
    with place() as ends:
        _, output = run_pair(
            [*ends.server.enter, *argv, "-c", str(cpus[-1])],
            [*ends.client.enter, *argv, ends.server.address, "-c", str(cpus[0]), *options.split(),
             "-s", str(size), "-n", str(iterations), "-w", str(iterations // 20), "-f", "-v"],
            DEADLINE)
    return [float(column) for column in _find(r"^ *\d+(?:,[.\d]+){7}$", output)[-1].split(",")]


def ucx_latency(place: Place, environment: list[str], options: str, size: int, iterations: int,
                with_p99: bool = True) -> Probe:
    """Microseconds. ucx_perftest gives one percentile, so the 99th takes a second run."""
    def percentile(rank: int) -> float:
        return _ucx(place, environment, f"{options} -R {rank}", size, iterations)[1]
    return lambda: Figure(percentile(50), percentile(99) if with_p99 else None)


def ucx_rate(place: Place, environment: list[str], options: str, size: int,
             iterations: int) -> Probe:
    """Millions of messages a second."""
    return lambda: Figure(_ucx(place, environment, options, size, iterations)[-1] / 1e6)


def perftest_bandwidth(place: Place, command: str, size: int, iterations: int) -> Probe:
    """Gigabytes (10^9) a second."""
    rate = perftest_rate(place, command, size, iterations)
    return lambda: Figure(rate().value * size / 1e3)


def ucx_bandwidth(place: Place, environment: list[str], options: str, size: int,
                  iterations: int) -> Probe:
    """Gigabytes (10^9) a second."""
    rate = ucx_rate(place, environment, options, size, iterations)
    return lambda: Figure(rate().value * size / 1e3)


def _program(command: str) -> list[str]:
    name, *arguments = command.split()
    return [str(BUILD_DIR / "bench" / name), *arguments]


def _reported(name: str, output: str) -> Figure:
    p99 = re.search(r"^p99_us (\S+)$", output, re.MULTILINE)
    return Figure(float(_find(rf"^{name} (\S+)$", output)[0]), float(p99[1]) if p99 else None)


def program(command: str, name: str, *options: str) -> Probe:
    """The figure that one of this folder's programs reports under a name, on softverbs."""
    return lambda: _reported(name, run([*on_device(*options), *_program(command)], DEADLINE))


def endpoint_latency(round_trips: int) -> Probe:
    def probe() -> Figure:
        argv = [*on_device(), *_program("endpoint_pingpong")]
        _, output = run_pair([*argv, "--listen", "127.0.0.1:7471"],
                             [*argv, "--connect", "127.0.0.1:7471", str(round_trips)], DEADLINE)
        return _reported("median_us", output)
    return probe


def floor(mode: str, name: str, place: Place | None = None) -> Probe:
    def probe() -> Figure:
        argv = _program(f"floors {mode}")
        if not place:
            return _reported(name, run(argv, DEADLINE))
        with place() as ends:
            argv += [str(ends.client.pid), str(ends.server.pid), ends.server.address]
            return _reported(name, run(argv, DEADLINE))
    return probe


def system_calls(round_trips: int) -> Probe:
    """What the polling thread calls per round trip, beyond what a run with none calls."""
    def count(trips: int) -> int:
        output = run([*on_device(), "strace", "--summary-only", "--summary-columns=calls",
                      *_program(f"scale allocations {trips}")], DEADLINE)
        return int(_find(r"^ *(\d+) total$", output)[0])
    return lambda: Figure(max(0, count(round_trips) - count(0)) / round_trips)


def _library_instructions(dump: str) -> int:
    """All that a callgrind dump counts outside the program. A call's line repeats its callee's."""
    total, counted = 0, False
    for line in re.sub(r"^calls=.*\n.*", "", dump, flags=re.MULTILINE).splitlines():
        if line.startswith("ob="):
            counted = not line.endswith("/instructions")
        elif counted and (cost := re.fullmatch(r"\d+ (\d+)", line)):
            total += int(cost[1])
    return total


def instructions(mode: str, turns: int = 200) -> Probe:
    """For one message, in the library and in libc for it: the median over batches of turns."""
    def probe() -> Figure:
        with tempfile.TemporaryDirectory() as folder:
            run([*on_device(), "valgrind", "--tool=callgrind", "--collect-atstart=no",
                 "--compress-strings=no", "--compress-pos=no",
                 f"--callgrind-out-file={folder}/%p", *_program(f"instructions {mode} {turns}")],
                DEADLINE)
            return Figure(statistics.median(_library_instructions(dump.read_text()) / turns
                                            for dump in Path(folder).glob("*.*")))
    return probe


def crowded_latency(iterations: int) -> Probe:
    """The worse mean latency, in microseconds, of two ping-pongs that share two cores."""
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))

    def one_pair() -> Figure:
        return _perftest_samples(one_host, f"taskset -c {cpus} ib_send_lat", 8, iterations,
                                 statistics.fmean)

    def probe() -> Figure:
        with ThreadPoolExecutor() as pool:
            pairs = [pool.submit(one_pair) for _ in range(2)]
            return max((pair.result() for pair in pairs), key=lambda figure: figure.value)
    return probe
