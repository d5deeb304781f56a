"""The ratios as an SVG bar chart.

A page cannot tell an image whether it is light or dark, so the chart brings its own background.
The scale is logarithmic and bars start at "level", so twice as good and twice as bad are equally long.
"""

import math
from xml.etree import ElementTree

from benchmark.report import ratio_text

PAPER, INK, FAINT_INK, GRID, AHEAD, BEHIND = "#f6f8fa", "#1f2328", "#59636e", "#d1d9e0", "#0969da", "#bc4c00"
WIDTH, PLOT_LEFT, PLOT_RIGHT, TOP, ROW_HEIGHT, BAR_HEIGHT, BOTTOM = 820, 340, 750, 48, 40, 18, 36
MOST_TICKS = 8


def _bars(rows, results):
    for row in rows:
        if (rival := row.best_rival(results)) and 0 < (ratio := row.ratio(results, rival)) < math.inf:
            yield row.title, rival.name, ratio


def _add(parent, tag, text=None, **attributes):
    names = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
    ElementTree.SubElement(parent, tag, names).text = text


def svg(rows, results):
    bars = list(_bars(rows, results))
    doublings = [math.log2(ratio) for _, _, ratio in bars]
    low, high = math.floor(min([0, *doublings])), math.ceil(max([1, *doublings]))
    bottom = TOP + ROW_HEIGHT * len(bars)

    def x(ratio):
        return round(PLOT_LEFT + (math.log2(ratio) - low) / (high - low) * (PLOT_RIGHT - PLOT_LEFT), 1)

    title = "How many times better than the peer named (logarithmic scale)"
    root = ElementTree.Element(
        "svg",
        {"font-family": "system-ui, sans-serif", "font-size": "13", "fill": INK, "role": "img"},
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {WIDTH} {bottom + BOTTOM}",
        width=str(WIDTH),
    )
    _add(root, "title", title)
    _add(root, "rect", width="100%", height="100%", rx=8, fill=PAPER)
    _add(root, "text", title, x=20, y=28, font_weight=600, font_size=15)
    step = math.ceil((high - low) / MOST_TICKS)
    for tick in (2**doubling for doubling in range(low, high + 1) if doubling % step == 0):
        label, stroke = ("level", INK) if tick == 1 else (ratio_text(tick), GRID)
        _add(root, "line", x1=x(tick), x2=x(tick), y1=TOP, y2=bottom, stroke=stroke)
        _add(root, "text", label, x=x(tick), y=bottom + 18, text_anchor="middle", fill=FAINT_INK)
    for index, (workload, rival, ratio) in enumerate(bars):
        y = TOP + ROW_HEIGHT * index
        left, right = sorted([x(1), x(ratio)])
        colour = AHEAD if ratio >= 1 else BEHIND
        _add(root, "text", workload, x=20, y=y + 17)
        _add(root, "text", rival, x=20, y=y + 32, font_size=11, fill=FAINT_INK)
        _add(root, "rect", x=left, y=y + 11, width=round(right - left, 1), height=BAR_HEIGHT, fill=colour)
        _add(root, "text", ratio_text(ratio), x=right + 6, y=y + 25, font_weight=600)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"
