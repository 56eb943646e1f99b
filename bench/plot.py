"""Draws figures by message size as log-log panels in an SVG file."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from pathlib import Path

PANEL_WIDTH, HEIGHT = 460, 380
LEFT, RIGHT, TOP, BOTTOM = 60, 430, 40, 300
# Lines come in pairs of one colour: ours solid, the peer's dashed.
COLOURS = ["#0b62a4", "#c2570c"]


@dataclass(frozen=True)
class Line:
    label: str
    values: list[float]


@dataclass(frozen=True)
class Panel:
    title: str
    lines: list[Line]


def size_label(size: int) -> str:
    for shift, unit in ((20, "MiB"), (10, "KiB")):
        if size >> shift:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def _text(x: float, y: float, anchor: str, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def _stroke(points: list[tuple[float, float]], style: str) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" {style}/>'


def _line_style(index: int) -> str:
    dashes = ' stroke-dasharray="5 4"' if index % 2 else ""
    return f'stroke="{COLOURS[index // 2]}" stroke-width="2"{dashes}'


def _panel(panel: Panel, sizes: list[int]) -> Iterator[str]:
    exponents = [math.log10(value) for line in panel.lines for value in line.values]
    low, high = math.floor(min(exponents)), math.floor(max(exponents)) + 1

    def x(size: int) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(size / sizes[0], sizes[-1] / sizes[0])

    def y(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (math.log10(value) - low) / (high - low)

    yield _text((LEFT + RIGHT) / 2, TOP - 16, "middle", panel.title)
    for value in (10.0 ** exponent for exponent in range(low, high + 1)):
        yield _stroke([(LEFT, y(value)), (RIGHT, y(value))], 'stroke="#ddd"')
        yield _text(LEFT - 8, y(value) + 4, "end", f"{value:g}")
    for size in sizes:
        yield _stroke([(x(size), TOP), (x(size), BOTTOM)], 'stroke="#eee"')
        yield _text(x(size), BOTTOM + 18, "middle", size_label(size))
    for index, line in enumerate(panel.lines):
        yield _stroke([(x(size), y(value)) for size, value in zip(sizes, line.values)],
                      _line_style(index))


def _legend(lines: list[Line]) -> Iterator[str]:
    for index, line in enumerate(lines):
        x, y = LEFT + 215 * index, HEIGHT - 25
        yield _stroke([(x, y), (x + 28, y)], _line_style(index))
        yield _text(x + 34, y + 4, "start", line.label)


def write_svg(path: Path, sizes: list[int], panels: list[Panel]) -> None:
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{PANEL_WIDTH * len(panels)}"'
             f' height="{HEIGHT}" font-family="sans-serif" font-size="12">',
             '<rect width="100%" height="100%" fill="white"/>']
    for index, panel in enumerate(panels):
        parts.append(f'<g transform="translate({PANEL_WIDTH * index})">')
        parts += [*_panel(panel, sizes), "</g>"]
    path.write_text("\n".join([*parts, *_legend(panels[0].lines), "</svg>\n"]), encoding="utf-8")
