"""Draws the README's chart from the tables of docs/performance.md, the figures' only copy.

Example: chart.py > docs/images/speed.svg
"""

import re
from pathlib import Path
from xml.sax.saxutils import escape

PAGE = Path(__file__).parents[1] / "docs/performance.md"
PEERS = {"Flash-Next": "Release 0.1.0", "gpt-oss-120b": "llama.cpp", "Gemma 4": "llama.cpp"}
ROWS = [(f"{model}, {workload}", peer) for model, peer in PEERS.items() for workload in ("chat", "4K prompt")]
COLOURS = ["#d9622b", "#8b949e"]
WIDTH, LEFT, LONGEST, BAR, GROUP = 720, 210, 330, 20, 62
TEXT = 'font-family="system-ui, sans-serif" font-size="14" fill="#768390"'


def figures_of(page: str, row: str) -> list[int]:
    """The row's first two figures: Strata's and its peer's."""
    found = re.search(rf"^\| {row} \| ([\d,.]+) \| ([\d,.]+) \|", page, re.MULTILINE)
    if not found:
        raise SystemExit(f"{PAGE} has no row '{row}' with two figures; add it, or change ROWS")
    return [round(float(figure.replace(",", ""))) for figure in found.groups()]


def group(row: str, peer: str, figures: list[int], top: int) -> list[str]:
    shapes = [f'<text x="0" y="{top + BAR + 6}" {TEXT} font-weight="600">{escape(row)}</text>']
    for index, (name, colour, figure) in enumerate(zip(("Strata", peer), COLOURS, figures, strict=True)):
        y, length = top + index * (BAR + 3), round(LONGEST * figure / max(figures))
        shapes.append(f'<rect x="{LEFT}" y="{y}" width="{length}" height="{BAR}" rx="3" fill="{colour}"/>')
        shapes.append(f'<text x="{LEFT + length + 8}" y="{y + 15}" {TEXT}>{name}, {figure:,} tokens/s</text>')
    return shapes


def main() -> None:
    page = PAGE.read_text()
    height = GROUP * len(ROWS) - 10
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img">')
    print("<title>Tokens a second on stand-ins for Flash-Next, gpt-oss-120b and Gemma 4</title>")
    for index, (row, peer) in enumerate(ROWS):
        print(*group(row, peer, figures_of(page, row), 4 + index * GROUP), sep="\n")
    print("</svg>")


if __name__ == "__main__":
    main()
