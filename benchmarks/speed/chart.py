"""The results as bars, a panel for each workload. The picture has its own ground, so it reads on any page."""

from collections.abc import Iterator
from html import escape
from statistics import median

from benchmarks.speed.results import LABELS, Results
from benchmarks.speed.tables import number
from benchmarks.speed.workloads import WORKLOADS

PANELS = ("chain", "many", "chain-pg", "many-pg", "children", "children-pg", "large", "start")
WIDTH, HEIGHT, TOP, MARGIN = 420, 182, 52, 20
BAR_START, BAR_LENGTH, ROW = 104, 220, 22
STYLE = """
svg { font: 13px system-ui, sans-serif; }
text { fill: #1f2328; } .note { fill: #59636e; } .title { font-weight: 600; } line { stroke: #1f2328; }
.ground { fill: #ffffff; } .bar { fill: #a5adb7; } .spectre { fill: #2f7de1; } .spectre-plain { fill: #8db9f2; }
.release { fill: #8f7fd1; }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3; } .note { fill: #9aa4af; } line { stroke: #e6edf3; }
  .ground { fill: #0d1117; } .bar { fill: #59636e; } .spectre { fill: #4493f8; } .spectre-plain { fill: #2a62ad; }
}
"""


def panel(results: Results, name: str) -> Iterator[str]:
    figure, unit = ("start_ms", " ms") if WORKLOADS[name].cold else ("rate", "")
    measured = {contender: values for contender in LABELS if (values := results.values(name, contender, figure))}
    scale = BAR_LENGTH / max(map(max, measured.values()))
    yield f'<text class="title" y="12">{escape(WORKLOADS[name].title)}</text>'
    for row, (contender, values) in enumerate(measured.items()):
        y, low, high = 34 + row * ROW, BAR_START + min(values) * scale, BAR_START + max(values) * scale
        length = median(values) * scale
        yield f'<text y="{y + 4}">{LABELS[contender]}</text>'
        yield f'<rect class="bar {contender}" x="{BAR_START}" y="{y - 8}" width="{length:.1f}" height="16"/>'
        yield f'<line x1="{low:.1f}" x2="{high:.1f}" y1="{y}" y2="{y}"/>'
        yield f'<text x="{high + 6:.1f}" y="{y + 4}">{number(median(values))}{unit}</text>'


def draw(results: Results) -> str:
    names = [name for name in PANELS if any(workload == name for workload, _ in results.samples)]
    width, height = 2 * WIDTH + MARGIN, TOP + HEIGHT * ((len(names) + 1) // 2)
    note = "Steps a second (longer is better) and start-up time (shorter is better). Bars: median. Lines: range."
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" role="img">',
        "<title>Spectre's speed beside its last release, DBOS, LangGraph and Burr</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="ground" width="{width}" height="{height}" rx="8"/>',
        f'<text class="note" x="{MARGIN}" y="28">{note}</text>',
    ]
    for at, name in enumerate(names):
        x, y = MARGIN + at % 2 * WIDTH, TOP + at // 2 * HEIGHT
        parts += [f'<g transform="translate({x} {y})">', *panel(results, name), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
