"""Draws the manual's chart from the benchmark's figures: python bench/chart.py figures.csv > docs/speed.svg"""

import csv
import html
import statistics
import sys
from collections import defaultdict

WORKLOADS = ("pair", "mixed", "streams", "many", "threads")
LEFT, SPAN, ROW = 130, 480, 44


def read_times(path: str) -> dict[str, dict[str, float]]:
    times: dict[str, dict[str, float]] = defaultdict(dict)
    with open(path, newline="") as file:
        for row in csv.DictReader(file):
            if row["metric"] == "ns" and (row["workload"] in WORKLOADS or row["workload"].startswith("trace ")):
                times[row["workload"].removeprefix("trace ")][row["allocator"]] = float(row["value"])
    return times


def bar(y: int, nanoseconds: float, longest: float, colour: str, label: str) -> str:
    width = SPAN * min(nanoseconds / longest, 1)
    cut = " (off the scale)" if nanoseconds > longest else ""
    return (
        f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="15" fill="{colour}"/>'
        f'<text x="{LEFT + width + 6:.0f}" y="{y + 12}">{nanoseconds:,.0f} {html.escape(label)}{cut}</text>'
    )


def main() -> None:
    times = read_times(sys.argv[1])
    rivals = {name: min((time, who) for who, time in row.items() if who != "gpualloc") for name, row in times.items()}
    longest = 1.6 * statistics.median(time for time, _ in rivals.values())
    height = 44 + ROW * len(times)
    print(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 {height}" font-family="sans-serif" font-size="13">'
    )
    print(f'<rect width="820" height="{height}" fill="#fff"/>')
    print('<text x="10" y="22" font-weight="bold">Nanoseconds to allocate and free, beside the fastest peer</text>')
    for index, (name, row) in enumerate(times.items()):
        y = 40 + ROW * index
        print(f'<text x="{LEFT - 10}" y="{y + 20}" text-anchor="end">{html.escape(name)}</text>')
        print(bar(y, row["gpualloc"], longest, "#1763b8", "gpualloc"))
        print(bar(y + 17, rivals[name][0], longest, "#aab2bf", rivals[name][1]))
    print("</svg>")


if __name__ == "__main__":
    main()
