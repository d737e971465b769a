"""Draws a region's fusion graph as SVG: a column of kernels, inputs on its left, and longer arrows on its right."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from html import escape

from plait.driver.dataflow import Edge
from plait.driver.reports import Kernel

_HUES = (212, 152, 275, 42, 186, 92, 245, 64)  # none is red, which marks what runs in Python
_LEFT, _WIDTH, _HEIGHT, _GAP, _LANE = 250, 230, 46, 34, 16
_LETTER = 7.3  # the width of a character in a label


def hue(number: int) -> int:
    return _HUES[(number - 1) % len(_HUES)]


def diagram(kernels: Sequence[Kernel], edges: Sequence[Edge], first: int) -> str:
    """`first` is the number of the region's first kernel."""
    names: defaultdict[tuple[int | None, int], list[str]] = defaultdict(list)
    for source, target, name in edges:
        names[source, len(kernels) if target is None else target].append(name)
    parts = [_kernel(row, kernel, first + row) for row, kernel in enumerate(kernels)]
    parts.append(_pill(_LEFT + _WIDTH / 2 - 40, _top(len(kernels)), 80, "result"))
    arcs = []
    for (source, target), each in names.items():
        if source is None:
            parts.append(_inputs(target, each))
        elif target == source + 1:
            x, y = _LEFT + _WIDTH / 2, _top(source) + _HEIGHT
            parts.append(f'<path d="M{x} {y}v{_GAP - 6}"/>{_head(x, y + _GAP, 90)}')
            parts.append(_text(x + 9, y + _GAP / 2 + 3, _listed(each, 16)))
        else:
            arcs.append((source, target, each))
    drawn, lanes = _arcs(arcs, len(kernels))
    width, height = _LEFT + _WIDTH + _LANE * (lanes + 1) + 170, _top(len(kernels)) + 30
    size = f'viewBox="0 0 {width} {height}" width="{width}" height="{height}"'
    return f'<svg {size} role="img" aria-label="The kernels and the arrays between them">{"".join(parts + drawn)}</svg>'


def _top(row: int) -> int:
    return 2 + row * (_HEIGHT + _GAP)


def _kernel(row: int, kernel: Kernel, number: int) -> str:
    x, y, lines = _LEFT, _top(row), f"line{'s' * (len(kernel.lines) > 1)} {kernel.line_ranges.replace(',', ', ')}"
    return (
        f'<g style="--hue: {hue(number)}"><rect class="kernel" x="{x}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}"'
        f' rx="7"/><circle cx="{x + 22}" cy="{y + _HEIGHT / 2}" r="11"/>'
        f"{_text(x + 22, y + _HEIGHT / 2 + 4, str(number), 'badge')}"
        f"{_text(x + 43, y + 20, textwrap.shorten(lines, 26, placeholder='…'), 'title')}"
        f"{_text(x + 43, y + 36, kernel.summary, 'note')}</g>"
    )


def _inputs(row: int, names: list[str]) -> str:
    label, y = _listed(names, 27), _top(row) + _HEIGHT / 2
    width = len(label) * _LETTER + 18
    arrow = f'<path d="M{_LEFT - 30} {y}h24"/>{_head(_LEFT, y, 0)}'
    return f"<g><title>{escape(', '.join(names))}</title>{_pill(_LEFT - 30 - width, y - 13, width, label)}</g>{arrow}"


def _arcs(arcs: list[tuple[int, int, list[str]]], result: int) -> tuple[list[str], int]:
    """The arrays that leave one kernel share a lane, and shorter lanes lie further in. Labels go beyond the lanes."""
    ends: dict[int, int] = {}
    for source, target, _ in arcs:
        ends[source] = max(target, ends.get(source, 0))
    lanes: dict[int, int] = {}
    for source in sorted(ends, key=lambda source: ends[source] - source):
        taken = {lane for other, lane in lanes.items() if other < ends[source] and source < ends[other]}
        lanes[source] = min(set(range(1, len(ends) + 1)) - taken)
    right, count, parts = _LEFT + _WIDTH, max(lanes.values(), default=0), []
    for source, target, _ in arcs:
        x, start = right + _LANE * (lanes[source] + 0.5), _top(source) + _HEIGHT - 12
        end_x, end_y = (right if target < result else _LEFT + _WIDTH / 2 + 40), _top(target) + 13
        path = f"M{right} {start}H{x - 6}q6 0 6 6V{end_y - 6}q0 6 -6 6H{end_x + 6}"
        parts.append(f'<path d="{path}"/>{_head(end_x, end_y, 180)}')
    for source in ends:
        names = list(dict.fromkeys(name for each, _, listed in arcs if each == source for name in listed))
        parts.append(_text(right + _LANE * (count + 0.5) + 8, _top(source) + _HEIGHT - 6, _listed(names, 22)))
    return parts, count


def _listed(names: list[str], room: int) -> str:
    text = ", ".join(names)
    return text if len(text) <= room else text[: room - 1] + "…"


def _pill(x: float, y: float, width: float, label: str) -> str:
    box = f'<rect class="pill" x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="26" rx="13"/>'
    return box + _text(x + width / 2, y + 17, label, "centred")


def _head(x: float, y: float, angle: int) -> str:
    return f'<polygon points="0,0 -8,-4 -8,4" transform="translate({x} {y}) rotate({angle})"/>'


def _text(x: float, y: float, text: str, kind: str = "label") -> str:
    return f'<text class="{kind}" x="{x:.0f}" y="{y:.0f}">{escape(text)}</text>'
