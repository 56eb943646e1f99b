"""Takes a row's figures in alternation with its peer's, and prints the medians and the verdict."""

import statistics
from dataclasses import dataclass

from probes import Figure, Probe, floor
from rows import Row

HOP = floor("hop", "median_us")
# A hop that differs by this factor means that a hypervisor has moved the cores.
MOVED = 2
ATTEMPTS_PER_PAIR = 3


@dataclass(frozen=True)
class Comparison:
    figures: list[Figure]
    peer_figures: list[Figure]
    hops: list[float]

    def ratios(self) -> list[float]:
        return [ours.value / theirs.value for ours, theirs in zip(self.figures, self.peer_figures)]

    def by_placement(self) -> list["Comparison"]:
        """The pairs taken on near cores and those taken on far ones, if there were both."""
        parts = [Comparison([], [], []), Comparison([], [], [])]
        for index, hop in enumerate(self.hops):
            part = parts[hop > MOVED * min(self.hops)]
            part.figures.append(self.figures[index])
            part.peer_figures.extend(self.peer_figures[index:index + 1])
            part.hops.append(hop)
        return [part for part in parts if part.figures]


def alternate(probe: Probe, peer: Probe | None, pairs: int) -> Comparison:
    """A machine's speed drifts, so only figures taken next to each other are compared.

    A pair during which the cores moved is taken again, whatever its figures.
    """
    comparison = Comparison([], [], [])
    for _ in range(pairs):
        for _attempt in range(ATTEMPTS_PER_PAIR):
            hops, taken = [HOP().value], []
            for each in filter(None, (probe, peer)):
                taken.append(each())
                hops.append(HOP().value)
            if max(hops) < MOVED * min(hops):
                break
        comparison.figures.append(taken[0])
        comparison.peer_figures.extend(taken[1:])
        comparison.hops.append(statistics.median(hops))
    return comparison


def median(figures: list[Figure]) -> float:
    return statistics.median(figure.value for figure in figures)


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _summary(figures: list[Figure], unit: str) -> str:
    tails = [figure.p99 for figure in figures if figure.p99 is not None]
    tail = f" (p99 {_number(statistics.median(tails))})" if tails else ""
    return f"{_number(median(figures))} {unit}{tail}"


def _verdict(row: Row, result: float) -> str:
    if row.at_most is not None and row.at_least is not None:
        met = row.at_least <= result <= row.at_most
        return f"goal {row.at_least:g} to {row.at_most:g}: {'met' if met else 'MISSED'}"
    if row.at_most is not None:
        return f"goal <= {row.at_most:g}: {'met' if result <= row.at_most else 'MISSED'}"
    if row.at_least is not None:
        return f"goal >= {row.at_least:g}: {'met' if result >= row.at_least else 'MISSED'}"
    return ""


def describe(row: Row, comparison: Comparison) -> str:
    line = f"  {row.name:<15} {row.title:<36} {_summary(comparison.figures, row.unit):<22}"
    placement = f"[{len(comparison.hops)} at hop {statistics.median(comparison.hops):.2f} us]"
    ratios = comparison.ratios()
    if not ratios:
        return f"{line} {placement} {_verdict(row, median(comparison.figures))}".rstrip()
    ratio = statistics.median(ratios)
    peer = f"{row.peer_title}: {_summary(comparison.peer_figures, row.unit)}"
    spread = f"ratio {ratio:.3g} ({min(ratios):.3g} to {max(ratios):.3g})"
    return f"{line} {peer:<36} {spread:<27} {placement} {_verdict(row, ratio)}".rstrip()
