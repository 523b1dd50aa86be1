"""Draws the chart of the benchmarks page from its table of peers."""

import re
from pathlib import Path

import matplotlib
import numpy as np

from blockloop.scope.plots import STYLE, new_figure, save_figure

HERE = Path(__file__).resolve().parent


@matplotlib.rc_context(STYLE)
def chart():
    page = (HERE / "benchmarks.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| ([\w-]+) \|.*?\| ([\d,.]+) × \|", page, re.MULTILINE)
    peers = sorted((float(ratio.replace(",", "")), name) for name, ratio in rows)
    ratios, names = zip((1, "blockloop"), *peers, strict=True)
    figure = new_figure(7, 3, managed=False)
    axes = figure.subplots()
    bars = axes.barh(names, ratios, log=True, color=np.where(np.equal(ratios, 1), "C0", "0.7"))
    axes.bar_label(bars, [f"{ratio:,g} ×" for ratio in ratios], padding=3)
    axes.set(title="Time of a step of the quadrotor, on a logarithmic scale", xlim=(0.5, 1e4))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.yaxis.grid(False)
    axes.invert_yaxis()
    save_figure(figure, HERE / "peers.png")


if __name__ == "__main__":
    chart()
