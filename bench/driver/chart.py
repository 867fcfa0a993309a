"""Draws the typical case's requests a second, polld's beside Graphile Worker's, as an SVG bar chart."""

from pathlib import Path

from .pollers import GRAPHILE, POLLD_ENGINES, POSTGRES, SQLITE
from .processes import Broken
from .report import read_results

NOTES = {
    SQLITE: "with history, sealing and signing",
    POSTGRES: "with history, sealing and signing",
    GRAPHILE: "on Postgres, batched, with none of those",
}
WIDTH, MARGIN, TOP, ROW, BAR_LEFT, LONGEST_BAR = 760, 24, 76, 50, 280, 320

# The chart paints its own background: a page's theme need not match the colour scheme that an image is told of.
STYLE = """
  text { font: 14px system-ui, -apple-system, "Segoe UI", sans-serif; fill: #1f2328 }
  .title { font-size: 17px } .title, .value { font-weight: 600 } .note { font-size: 12px; fill: #59636e }
  .card { fill: #ffffff; stroke: #d1d9e0 } .polld { fill: #0969da } .other { fill: #8c959f }
  @media (prefers-color-scheme: dark) {
    text { fill: #f0f6fc } .note { fill: #9198a1 }
    .card { fill: #0d1117; stroke: #3d444d } .polld { fill: #4493f8 } .other { fill: #656c76 }
  }
"""


def draw(results: Path, picture: Path) -> None:
    typical = read_results(results).get("typical", {"figures": {}})
    if missing := [name for name in NOTES if f"{name}: rate" not in typical["figures"]]:
        raise Broken(f"{results} has no typical figures of {' or '.join(missing)}: run that case with every poller")
    rates = {name: typical["figures"][f"{name}: rate"]["value"] for name in NOTES}
    height = TOP + ROW * len(rates) + 8
    summary = "; ".join(f"{name} {rate:,.0f}" for name, rate in rates.items())
    method = f"A submit, ten polls 3 s apart, a download and a webhook a job, on {typical['cores']} shared cores"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">',
        f"<title>Requests a second: {summary}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="card" x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1}" rx="8"/>',
        f'<text class="title" x="{MARGIN}" y="34">polld and {GRAPHILE}: requests a second</text>',
        f'<text class="note" x="{MARGIN}" y="54">{method}</text>',
    ]
    for row, (name, rate) in enumerate(rates.items()):
        y, length = TOP + ROW * row, max(2, round(LONGEST_BAR * rate / max(rates.values())))
        kind = "polld" if name in POLLD_ENGINES else "other"
        ratio = f" ({rate / rates[GRAPHILE]:.2f}×)" if name in POLLD_ENGINES else ""
        lines += [
            f'<text x="{MARGIN}" y="{y + 13}">{name}</text>',
            f'<text class="note" x="{MARGIN}" y="{y + 29}">{NOTES[name]}</text>',
            f'<rect class="{kind}" x="{BAR_LEFT}" y="{y + 2}" width="{length}" height="28" rx="2"/>',
            f'<text class="value" x="{BAR_LEFT + length + 8}" y="{y + 21}">{rate:,.0f}{ratio}</text>',
        ]
    picture.write_text("\n".join([*lines, "</svg>\n"]))
