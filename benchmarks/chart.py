"""The README's chart."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

PANELS = {
    "trees": "Hard process trees killed, of 10",
    "memory": "Worker memory at 50 runs, MiB",
    "start": "Spawn to running, p50 ms",
    "kill": "Kill to gone, p50 ms",
    "steer": "Steer to running, p50 ms",
    "rate": "Short runs a second",
}


def draw(figures: dict[str, dict[str, float]], path: Path) -> None:
    matplotlib.rcParams.update({"font.size": 9, "svg.hashsalt": "taskagents"})
    figure = Figure(figsize=(9.5, 3.4), layout="constrained")
    names = list(figures["memory"])[::-1]
    for axes, (measure, title) in zip(figure.subplots(2, 3, sharey=True).flat, PANELS.items(), strict=True):
        values = [figures[measure][name] for name in names]
        bars = axes.barh(
            names, values, color=["#4f46e5" if name == "taskagents" else "#b8bfcb" for name in names]
        )
        axes.bar_label(
            bars, [f"{value:,.{int(value < 100 and measure != 'trees')}f}" for value in values], padding=3
        )
        axes.set(xticks=[], xlim=(0, max(values) * 1.2))
        axes.set_title(title, loc="left", fontsize=9.5, fontweight="bold")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=150)
