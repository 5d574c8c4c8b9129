"""A drawing of the graph. Open nodes run down the page, and outcomes stand to their right."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import networkx

from pptpp.display import drawing
from pptpp.display.drawing import INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROWS, _COLUMNS = 7, 3  # of open nodes
_EXITS = 6  # arrows to outcomes from one node
_LETTERS = 24  # in a line of a label
_LETTER, _LINE, _RADIUS = 0.075, 0.16, 0.17  # inches, the unit of the drawing
_ACCEPT, _REJECT = "#bfe7dc", "#f5d7bf"  # tints of the green and the red of `drawing.COLOURS`

Point = tuple[float, float]


def draw(network: networkx.MultiDiGraph, title: str, ax: Axes | None) -> Axes:
    """Each outcome is drawn afresh beside the nodes that lead to it, so that few arrows cross."""
    start = network.graph["start"]
    is_open = network.subgraph(n for n in network if network.out_degree(n) or n == start)
    layers = networkx.bfs_layers(is_open, [start])
    rows = [sorted(layer)[:_COLUMNS] for _, layer in zip(range(_ROWS), layers, strict=False)]
    shown = [node for row in rows for node in row]
    labels = {node: _labels(network, node) for node in shown}
    exits = {n: [t for t in labels[n] if t not in labels][:_EXITS] for n in shown}

    def width(texts: list[str]) -> float:
        return _LETTER * max((len(line) for t in texts for line in t.split("\n")), default=0)

    inner = [text for n in shown for t, text in labels[n].items() if t in labels and t != n]
    row_of = {node: i for i, row in enumerate(rows) for node in row}
    # An arrow that leads back swings out far enough for its label to clear those between.
    swing = 0.4 + width(inner)
    goes_back = any(row_of.get(t, _ROWS) < row_of[n] for n in shown for t in labels[n])
    loops = width([labels[n][n] for n in shown if n in labels[n]])
    left = max(0.75 + loops, 1.6 * swing * goes_back)
    reach = 0.9 + width([labels[n][t] for n in shown for t in exits[n]])
    names = {t: _wrapped(_name(network, t)) for n in shown for t in exits[n]}
    column = left + reach + width(list(names.values())) + 0.5
    heights = {
        n: [_height(labels[n][t], names[t]) + 0.12 for t in exits[n]] or [0.0] for n in shown
    }
    place: dict[int, Point] = {}
    depth = 0.45
    for row in rows:
        tall = max(max(sum(heights[n]), _height(labels[n].get(n, "")), 0.4) for n in row)
        place |= {node: (left + i * column, -depth - tall / 2) for i, node in enumerate(row)}
        depth += tall + (0.25 if row is rows[-1] else 0.6 + _height(*inner, ""))
    size = (max(column * max(map(len, rows)), 4.5), depth)

    if ax is None:
        (ax,) = drawing.panels(1, (size[0] + 0.2, size[1] + 0.7))
    ax.set(xlim=(0, size[0]), ylim=(-size[1], 0))
    ax.set_axis_off()
    cut = len(shown) < len(is_open) or not network.graph["whole"]
    heading = drawing.wrapped(title, int(size[0] / 0.095), 2) + "\n(first nodes only)" * cut
    ax.set_title(heading, color=INK, fontsize=10, **drawing.LITERAL)
    room = (ax.bbox.width / size[0], ax.bbox.height / size[1])
    pen = _Pen(ax, min(1.0, 1.15 * min(room) / ax.figure.dpi))

    x, y = place[start]
    pen.arrow((x, y + 0.6), (x, y), "", shrink=(0, 1))
    for node, (x, y) in place.items():
        decided = network.nodes[node]["decided"]
        box = _colour(network, node) if decided else "white"
        pen.text((x, y), network.nodes[node]["label"], box, "round" if decided else "circle")
        top = y + sum(heights[node]) / 2
        for target, tall in zip(exits[node], heights[node], strict=False):
            level, top = top - tall / 2, top - tall
            ax.plot([x, x + 0.45], [y, level], color=INK, linewidth=0.8, zorder=1)
            pen.arrow((x + 0.45, level), (x + reach, level), labels[node][target], shrink=(0, 0))
            pen.text((x + reach + 0.05, level), names[target], _colour(network, target), ha="left")
        for target, label in labels[node].items():
            if target == node:
                pen.arrow((x - 0.12, y + 0.12), (x - 0.12, y - 0.12), "", bend=2.2, shrink=(0, 0))
                pen.text((x - 0.47, y), label, "white", ha="right")
            elif target in place:
                rise = place[target][1] - y
                bulge = 0.0 if rise < 0 else swing if rise else 0.55
                bend = -2 * bulge / math.dist((x, y), place[target])
                pen.arrow((x, y), place[target], label, bend=bend)
    return ax


class _Pen:
    """Draws at a `scale` below 1 on axes that are smaller than the drawing asks for."""

    def __init__(self, ax: Axes, scale: float) -> None:
        self.ax, self.scale = ax, scale

    def text(
        self, at: Point, words: str, fill: str, shape: str = "round", ha: Any = "center"
    ) -> None:
        edge = INK if shape == "circle" else "none"
        pad = 0.6 if shape == "circle" else 0.15 if fill == "white" else 0.3
        box = {"boxstyle": f"{shape},pad={pad}", "fc": fill, "ec": edge}
        style: dict[str, Any] = {"fontsize": 9 * self.scale, "color": INK, **drawing.LITERAL}
        self.ax.text(*at, words, ha=ha, va="center", bbox=box, zorder=3, **style)

    def arrow(
        self, tail: Point, head: Point, label: str, bend: float = 0.0, shrink: Point = (1, 1)
    ) -> None:
        gaps = [72 * _RADIUS * self.scale * end for end in shrink]
        style = {"arrowstyle": "-|>", "color": INK, "linewidth": 0.8}
        style |= {"shrinkA": gaps[0], "shrinkB": gaps[1], "connectionstyle": f"arc3,rad={bend}"}
        self.ax.annotate("", head, tail, arrowprops=style, zorder=2)
        if label:
            dx, dy = head[0] - tail[0], head[1] - tail[1]
            # Slanted arrows cross at their middles, so their labels stand nearer the head.
            share = 0.62 if dx and dy and not bend else 0.46 if not dy else 0.5
            middle = (tail[0] + share * dx + bend * dy / 2, tail[1] + share * dy - bend * dx / 2)
            self.text(middle, label, "white")


def _labels(network: networkx.MultiDiGraph, node: int) -> dict[int, str]:
    """One label for all the edges to each target."""
    return {
        target: "\n".join(
            [_wrapped("or " * bool(i) + edge["label"]) for i, edge in enumerate(edges.values())][:3]
            + ["or …"] * (len(edges) > 3)
        )
        for target, edges in network[node].items()
    }


def _name(network: networkx.MultiDiGraph, node: int) -> str:
    data = network.nodes[node]
    return data["label"] if data["decided"] else f"node {data['label']} …"


def _colour(network: networkx.MultiDiGraph, node: int) -> str:
    data = network.nodes[node]
    return _ACCEPT if data["accepts"] else _REJECT if data["label"] == "reject" else drawing.PALE


def _wrapped(text: str) -> str:
    return drawing.wrapped(text, _LETTERS, lines=6)


def _height(*texts: str) -> float:
    return _LINE * max(text.count("\n") + 1 for text in texts)
