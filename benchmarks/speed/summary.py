"""Prints the ratios in run.py's results as Markdown, and plots them: `python summary.py PLOT.png RESULTS.json...`."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib.pyplot as plt

Row = dict[str, Any]
Ratios = dict[str, float]
LARGE_MODEL_MEGABYTES = 80


def make_conversion_ratio(kind: str, cost: str) -> Callable[[Row], float | None]:
    def compute_ratio(row: Row) -> float | None:
        return (
            min(peer[cost] for peer in row["peers"].values()) / row[kind][cost] if row["peers"] and row[kind] else None
        )

    return compute_ratio


def make_latency_ratio(extension: str, is_baseline: Callable[[str], bool]) -> Callable[[Row], float | None]:
    def compute_ratio(row: Row) -> float | None:
        times = row["milliseconds"]
        baselines = [ms for name, ms in times.items() if ms and is_baseline(name)]
        return min(baselines) / times["ours"] if row["extension"] == extension and baselines and times["ours"] else None

    return compute_ratio


def is_peer(name: str) -> bool:
    return name not in ("ours", "control")


PLOTTED_METRICS = {
    "Converting, --no-verify": make_conversion_ratio("unchecked", "cpu"),
    "Converting and checking": make_conversion_ratio("checked", "cpu"),
    "Running in LiteRT": make_latency_ratio("tflite", is_peer),
    "Running in ONNX Runtime": make_latency_ratio("onnx", is_peer),
}
UNPLOTTED_METRICS = {
    "Peak memory, --no-verify": make_conversion_ratio("unchecked", "megabytes"),
    "Our file against itself, LiteRT": make_latency_ratio("tflite", "control".__eq__),
    "Our file against itself, ONNX Runtime": make_latency_ratio("onnx", "control".__eq__),
}


def compute_ratios(rows: list[Row], ratio: Callable[[Row], float | None]) -> Ratios:
    """Returns the ratios by case and format, in ascending order."""
    ratios = {f"{row['case']} to {row['extension']}": value for row in rows if (value := ratio(row))}
    return dict(sorted(ratios.items(), key=lambda item: item[1]))


def print_ratios(rows: list[Row]) -> None:
    print("| Best peer over ours | Cases | Geometric mean | Least | Most |\n|---|---|---|---|---|")
    for title, ratio in (PLOTTED_METRICS | UNPLOTTED_METRICS).items():
        if ratios := compute_ratios(rows, ratio):
            values = list(ratios.values())
            print(f"| {title} | {len(values)} | {geometric_mean(values):.3g} | {values[0]:.3g} | {values[-1]:.3g} |")
    for title, ratio in PLOTTED_METRICS.items():
        worst = [f"{name} {value:.3g}" for name, value in list(compute_ratios(rows, ratio).items())[:6]]
        print(f"\n{title}, our worst: {', '.join(worst)}")
    print("\nWe failed:", [row["case"] for row in rows if not row["milliseconds"].get("ours")])
    print(
        "\nNo peer's file ran:", [row["case"] for row in rows if not make_latency_ratio(row["extension"], is_peer)(row)]
    )


def print_large_models(rows: list[Row]) -> None:
    print("\n| Model | Written | CPU time over `cp`'s | Peak memory |\n|---|---|---|---|")
    for row in rows:
        if row["megabytes"] >= LARGE_MODEL_MEGABYTES:
            cost = row["unchecked"]
            cells = f"{row['megabytes']:.0f} MB | {cost['cpu'] / row['copy']['cpu']:.1f} | {cost['megabytes']:.0f} MB"
            print(f"| {row['case']} to {row['extension']} | {cells} |")


def plot_ratios(rows: list[Row], file: str) -> None:
    figure, panels = plt.subplots(2, 2, figsize=(9, 5.5), layout="constrained")
    for panel, (title, ratio) in zip(panels.flat, PLOTTED_METRICS.items(), strict=True):
        if not (values := list(compute_ratios(rows, ratio).values())):
            continue
        colors = ["tab:blue" if value >= 1 else "tab:red" for value in values]
        panel.bar(range(len(values)), [value - 1 for value in values], bottom=1, color=colors)
        panel.set(title=f"{title}: {geometric_mean(values):.3g} times", yscale="log", xticks=[])
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_minor_formatter("{x:g}" if values[-1] < 9 else "")
        panel.axhline(1, color="black", linewidth=0.6)
    figure.supylabel("The best peer's CPU time over tensorferry's")
    figure.supxlabel("One bar for each model and format; the titles give geometric means")
    figure.savefig(file, dpi=100)


if __name__ == "__main__":
    results = [row for file in sys.argv[2:] for row in json.loads(Path(file).read_text())]
    print_ratios(results)
    print_large_models(results)
    plot_ratios(results, sys.argv[1])
