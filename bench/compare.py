"""Takes a row's figures in alternation with its peer's, and prints the medians and the verdict."""

import statistics
from dataclasses import dataclass

from probes import Figure, Probe
from rows import Row


@dataclass(frozen=True)
class Comparison:
    figures: list[Figure]
    peer_figures: list[Figure]

    def ratios(self) -> list[float]:
        return [ours.value / theirs.value for ours, theirs in zip(self.figures, self.peer_figures)]


def alternate(probe: Probe, peer: Probe | None, pairs: int) -> Comparison:
    """A machine's speed drifts, so only figures taken next to each other are compared."""
    comparison = Comparison([], [])
    for _ in range(pairs):
        comparison.figures.append(probe())
        if peer:
            comparison.peer_figures.append(peer())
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
    if row.at_most is not None:
        return f"goal <= {row.at_most:g}: {'met' if result <= row.at_most else 'MISSED'}"
    if row.at_least is not None:
        return f"goal >= {row.at_least:g}: {'met' if result >= row.at_least else 'MISSED'}"
    return ""


def describe(row: Row, comparison: Comparison) -> str:
    line = f"  {row.name:<15} {row.title:<36} {_summary(comparison.figures, row.unit):<22}"
    ratios = comparison.ratios()
    if not ratios:
        return f"{line} {_verdict(row, median(comparison.figures))}".rstrip()
    ratio = statistics.median(ratios)
    peer = f"{row.peer_title}: {_summary(comparison.peer_figures, row.unit)}"
    spread = f"ratio {ratio:.3g} ({min(ratios):.3g} to {max(ratios):.3g})"
    return f"{line} {peer:<36} {spread:<27} {_verdict(row, ratio)}".rstrip()
