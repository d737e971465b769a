"""Write the tables and the chart of docs/performance.md from the saved run, after measuring parts of it again.

python benchmarks/report.py [--measure PART ...] [--size large] [--rounds 3]

A part is a family of the race or one of the other scripts; `all` is every one. Each replaces its own figures in
benchmarks/results.json as soon as it ends, and the rest are kept.
"""

import argparse
import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from race import speedup

from workloads.registry import ARRAY_PEERS, EXPERT_PEERS, REGISTRY

HERE = Path(__file__).parent
SAVED, PAGE, CHART = HERE / "results.json", HERE.parent / "docs/performance.md", HERE.parent / "docs/performance.svg"
FAMILIES = ("dense", "small", "fields", "sparse", "sparse_fields", "solver")
SCRIPTS = ("operations", "sparse_operations", "scaling", "latency", "shapes")
PACKAGES = ("numpy", "scipy", "llvmlite", "jax", "torch", "numba", "taichi", "mkl", "python-graphblas")
BASES = {"NumPy": ("numpy",), "Best array peer": ARRAY_PEERS, "Best expert": EXPERT_PEERS}


def output_of(script, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "output.json")
        subprocess.run([sys.executable, HERE / f"{script}.py", *arguments, "--json", path], check=False)
        if not path.exists():
            sys.exit(f"{script}.py failed, so its figures stay as they were")
        return json.loads(path.read_text())


def machine():
    description = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", description.read_text()) if description.exists() else None
    installed = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
    from plait import runtime

    target = runtime.host_target()
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.processor()} (`{target.cpu}`,"
        f" {8 * target.vector_bytes}-bit vectors), {platform.system()}, Python {platform.python_version()}. "
        + ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
        + "."
    )


def measure(run, part, options):
    if part in SCRIPTS:
        run[part] = output_of(part)
    else:
        rows = output_of("race", part, "--rounds", str(options.rounds), *["--size", options.size] * bool(options.size))
        latest = {(row["name"], row["size"]): row for row in run.get("race", []) + rows}
        run["race"] = [latest[name, size] for name in REGISTRY for size in ("large", "small") if (name, size) in latest]
    run["machine"] = machine()
    SAVED.write_text(json.dumps(run, indent=1) + "\n")


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def ratio(value):
    return (
        "" if value is None else f"{value:.0f}x" if value >= 20 else f"{value:.1f}x" if value >= 2 else f"{value:.2f}x"
    )


def rows_of(run, size, family):
    return [row for row in run.get("race", []) if (row["size"], row["family"]) == (size, family)]


def summary(run):
    rows = []
    for size in ("large", "small"):
        for family in (each for each in FAMILIES if rows_of(run, size, each)):
            group = rows_of(run, size, family)
            found = [[each for row in group if (each := speedup(row, peers))] for peers in BASES.values()]
            cells = [f"{ratio(geometric_mean(each))} ({ratio(min(each))})" if each else "" for each in found]
            timed = sum("plait" in row["times"] for row in group)
            rows.append([f"`{family}`", size, timed if timed == len(group) else f"{timed} of {len(group)}", *cells])
    return table(["Family", "Size", "Programs", *BASES], rows)


def against(row, peers):
    if (found := speedup(row, peers)) is None:
        return ""
    best = min((peer for peer in peers if peer in row["times"]), key=row["times"].get)
    return ratio(found) + (f" `{best}`" if len(peers) > 1 else "")


def programs(run):
    rows = [
        [
            f"`{row['name']}`",
            f"`{family}`",
            f"{row['times']['plait'] * 1e3:.3g}" if "plait" in row["times"] else "failed",
            *(against(row, peers) for peers in BASES.values()),
        ]
        for family in FAMILIES
        for row in rows_of(run, "large", family)
    ]
    return table(["Program", "Family", "plait, ms", *BASES], rows)


def losses(run):
    rows = [
        [f"`{row['name']}`", row["size"], against(row, ARRAY_PEERS)]
        for row in run.get("race", [])
        if (speedup(row, ARRAY_PEERS) or 0) < 1
    ]
    if not rows:
        return "No array peer ran any of the programs faster."
    return "An array peer ran these faster:\n\n" + table(["Program", "Size", "Best array peer"], rows)


def by_size(ratios):
    sizes = list(dict.fromkeys(size for row in ratios.values() for size in row))
    rows = [[f"`{name}`", *(ratio(row.get(size)) for size in sizes)] for name, row in ratios.items()]
    return table(["Elements", *(f"10<sup>{len(size) - 1}</sup>" for size in sizes)], rows)


def operations(run):
    return by_size(run["operations"])


def sparse_operations(run):
    return by_size(run["sparse_operations"])


def scaling(run):
    rows = []
    for family in FAMILIES:
        group = {name: each for name, each in run["scaling"].items() if REGISTRY[name].family == family}
        shares = {name: max(each["plait"][1], 1) / max(each["numpy"][1], 1) for name, each in group.items()}
        if group:
            growths = [[each[engine][0] for each in group.values()] for engine in ("plait", "numpy")]
            cells = [f"{ratio(geometric_mean(each))} ({ratio(max(each))})" for each in growths]
            worst = max(shares, key=shares.get)
            peak = f"{geometric_mean(shares.values()):.2f} ({shares[worst]:.2f}, `{worst}`)"
            rows.append([f"`{family}`", *cells, peak])
    return table(["Family", "plait's time grew", "NumPy's time grew", "Peak memory over NumPy's"], rows)


def latency(run):
    figures = run["latency"]
    rows = [
        ["`import plait`, after NumPy", f"{figures['import']:.0f} ms"],
        *([f"First call: cache {title}", f"{value:.0f} ms"] for title, value in figures["first calls"].items()),
        ["`a + b` on 8 elements", f"{figures['call']['plait']:.2f} µs, against NumPy's {figures['call']['numpy']:.2f}"],
    ]
    return table(["Cost", "Time"], rows)


def shapes(run):
    rows = [
        [name, *(f"{times[key]:.3g}" for key in ("total", "first", "median"))] for name, times in run["shapes"].items()
    ]
    return table(["Milliseconds", "All calls", "First", "Median"], rows)


def draw(run):
    import matplotlib
    from matplotlib.figure import Figure

    groups = {family: [row for row in rows_of(run, "large", family) if "plait" in row["times"]] for family in FAMILIES}
    groups = {family: rows for family, rows in groups.items() if rows}
    figure = Figure(figsize=(8, 1 + 0.19 * sum(len(rows) + 2 for rows in groups.values())), layout="constrained")
    panels = figure.subplots(len(groups), sharex=True, squeeze=False, height_ratios=list(map(len, groups.values())))
    for [panel], (family, rows) in zip(panels, groups.items()):
        rows = sorted(rows, key=lambda row: speedup(row, ARRAY_PEERS))
        panel.set_yticks(range(len(rows)), [row["name"] for row in rows], fontsize=9)
        for (label, peers), marker, colour in zip(BASES.items(), "|oD", ("#666666", "#0072b2", "#d55e00")):
            points = [(found, place) for place, row in enumerate(rows) if (found := speedup(row, peers))]
            panel.scatter(
                [x for x, _ in points], [y for _, y in points], s=26, c=colour, marker=marker, label=label, zorder=3
            )
        panel.axvline(1, color="black", linewidth=1)
        panel.set(xscale="log", ylim=(-0.7, len(rows) - 0.3))
        panel.set_title(family, loc="left", fontsize=10, fontweight="bold")
        panel.grid(color="#e5e5e5")
        panel.xaxis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 2, 5)))
        panel.xaxis.set_major_formatter("{x:g}x")
        panel.xaxis.set_minor_formatter(matplotlib.ticker.NullFormatter())
    panel.set_xlabel("How many times faster plait runs, at the large size")
    figure.legend(
        *panel.get_legend_handles_labels(), title="Against", loc="outside upper center", ncols=3, frameon=False
    )
    with matplotlib.rc_context({"svg.hashsalt": "plait", "svg.fonttype": "none"}):
        figure.savefig(CHART, metadata={"Date": None})


def write(run):
    """Each part of the page lies between `<!-- NAME -->` and `<!-- end -->`."""
    parts = {"machine": lambda run: run["machine"], "summary": summary, "programs": programs, "losses": losses}
    scripts = operations, sparse_operations, scaling, latency, shapes
    parts |= {each.__name__: each for each in scripts if each.__name__ in run}

    def fresh(match):
        return f"<!-- {match[1]} -->\n{parts[match[1]](run)}\n<!-- end -->" if match[1] in parts else match[0]

    PAGE.write_text(re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", fresh, PAGE.read_text("utf-8"), flags=re.S), "utf-8")
    if run.get("race"):
        draw(run)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--measure", nargs="+", default=[], choices=["all", *FAMILIES, *SCRIPTS], metavar="PART")
    parser.add_argument("--size", choices=["small", "large"], help="of the race; default: both")
    parser.add_argument("--rounds", type=int, default=3, help="of the race")
    options = parser.parse_args()
    run = json.loads(SAVED.read_text()) if SAVED.exists() else {}
    for part in (*SCRIPTS, *FAMILIES) if "all" in options.measure else options.measure:
        measure(run, part, options)
    if not run:
        parser.error("there is no saved run; use --measure")
    write(run)
    print(summary(run))


if __name__ == "__main__":
    main()
