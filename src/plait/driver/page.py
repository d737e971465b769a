"""An explanation as HTML, for a notebook or a file. It has no scripts, and all text in it is escaped."""

from __future__ import annotations

import ast
import contextlib
import linecache
import os
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from plait.driver.diagram import diagram, hue
from plait.driver.explanation import STAGES, Explanation, readable_size


def save_page(explanations: Sequence[Explanation], path: str | os.PathLike[str]) -> None:
    title = escape(", ".join(each.name for each in explanations))
    page = (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta name="color-scheme" content="light dark">\n<title>plait: {title}</title>\n{_style()}\n'
        '<body style="max-width: 62rem; margin: 2rem auto; padding: 0 1rem">\n'
        f"{''.join(_article(each, STAGES) for each in explanations) or '<p>No jitted function was called.</p>'}"
        "</body>\n</html>\n"
    )
    Path(path).write_text(page, "utf-8", errors="backslashreplace")


def fragment(explanation: Explanation, stages: Sequence[str]) -> str:
    return _style() + _article(explanation, stages)


def _style() -> str:
    return f"<style>\n{Path(__file__).with_name('page.css').read_text('utf-8')}</style>"


def _article(explanation: Explanation, stages: Sequence[str]) -> str:
    parts = [f"<h2>{escape(explanation.name)}</h2>", _figures(explanation), *_listings(explanation)]
    if explanation.kernels:
        parts += ["<h3>Fusion graph</h3>", *_diagrams(explanation), "<h3>Kernels</h3>", *_kernels(explanation)]
    if explanation.facts:
        facts = "".join(f"<code>{escape(fact)}</code>" for fact in explanation.facts)
        parts += ["<h3>Compiled for</h3>", f'<div class="facts">{facts}</div>']
    if explanation.regions:
        parts.append("<h3>IR by stage</h3>")
        parts += [f"<details><summary>{s}</summary><pre>{escape(explanation.ir(s))}</pre></details>" for s in stages]
    # MathJax would take a pair of dollar signs in the source for a formula.
    return '<div class="plait-explain tex2jax_ignore mathjax_ignore">\n' + "\n".join(parts) + "\n</div>\n"


def _figures(explanation: Explanation) -> str:
    kernels, lines = len(explanation.kernels), len({each[:2] for each in explanation.uncompiled})
    figures = [
        ("", kernels, f"kernel{'s' * (kernels != 1)}"),
        ("", readable_size(explanation.bytes_saved), "of temporaries avoided"),
        ("slow" * bool(lines), lines, "line runs in Python" if lines == 1 else "lines run in Python"),
    ]
    tiles = "".join(f'<div class="{kind}"><b>{value}</b> {words}</div>' for kind, value, words in figures)
    return f'<div class="figures">{tiles}</div>'


def _chip(number: int) -> str:
    return f'<span class="chip" style="--hue: {hue(number)}" title="kernel {number}">{number}</span>'


def _listings(explanation: Explanation) -> Iterator[str]:
    """Each function that has a line in a kernel or in Python, the explained one first."""
    kernels: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    reasons: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
    for number, kernel in sorted(enumerate(explanation.kernels, 1), key=lambda pair: -len(pair[1].loops)):
        for place in kernel.places:
            kernels[place].append(number)
    for file, line, reason in explanation.uncompiled:
        reasons[file, line].append(reason)
    shown: set[tuple[str, int]] = set()
    for file, line in [explanation.place, *kernels, *reasons]:
        if (file, line) in shown:
            continue
        lines = _function_around(file, line)
        shown.update((file, each) for each in lines)
        texts = textwrap.dedent("".join(linecache.getline(file, each) for each in lines)).split("\n")
        rows = (
            _row(each, text, kernels.get((file, each), []), reasons.get((file, each), []))
            for each, text in zip(lines, texts if any(texts) else ["# the source is not available"])
        )
        caption = f'<div class="file" title="{escape(file)}">{escape(os.path.basename(file))}</div>'
        yield f'<div class="listing">{caption}<div class="lines">{"".join(rows)}</div></div>'


def _row(line: int, text: str, kernels: list[int], reasons: list[str]) -> str:
    kind = " slow" if reasons else " fused" if kernels else ""
    colour = f' style="--hue: {hue(kernels[0])}"' if kernels else ""  # that with the most loops
    notes = "".join(f'<div class="reason">Runs in Python: {escape(reason)}</div>' for reason in reasons)
    chips = "".join(map(_chip, sorted(kernels)))
    return (
        f'<div class="line{kind}"{colour}><span class="number">{line}</span>'
        f'<div><code>{escape(text)}</code>{notes}</div><span class="chips">{chips}</span></div>'
    )


def _function_around(file: str, line: int) -> range:
    """The lines of the innermost `def` that holds the line, or else of that line alone."""
    spans = []
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
            if isinstance(node, ast.FunctionDef):
                first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
                spans.append(range(first, (node.end_lineno or first) + 1))
    return min((span for span in spans if line in span), key=len, default=range(line, line + 1))


def _diagrams(explanation: Explanation) -> Iterator[str]:
    first, regions = 1, [region for region in explanation.regions if region.kernels]
    for number, region in enumerate(regions, 1):
        caption = f'<div class="file">compiled part {number} of {len(regions)}</div>' * (len(regions) > 1)
        drawing = diagram(region.kernels, region.edges, first)
        yield f'<div class="listing">{caption}<div class="diagram">{drawing}</div></div>'
        first += len(region.kernels)


def _kernels(explanation: Explanation) -> Iterator[str]:
    kernels = explanation.kernels
    for number, kernel in enumerate(kernels, 1):
        where = escape(f"{os.path.basename(kernel.file)}:{kernel.line_ranges}")
        details = escape("\n".join(kernel.details))
        yield (
            f"<details{' open' * (len(kernels) <= 4)}><summary>{_chip(number)} {where}"
            f' <span class="quiet">{escape(kernel.summary)}</span></summary><pre>{details}</pre></details>'
        )
