"""Line charts with two logarithmic axes, as SVG."""

import math
from collections.abc import Callable, Mapping, Sequence
from html import escape

WIDTH, HEIGHT = 440, 300
LEFT, RIGHT, TOP, BOTTOM = 58, 420, 52, 254
COLOURS = ["#0b6bcb", "#d9480f", "#2b8a3e"]

Series = Mapping[str, Sequence[tuple[float, float]]]
Label = Callable[[float], str]


def count(value: float) -> str:
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1e3 else f"{value:g}"


def micros(value: float) -> str:
    return f"{value / 1e6:g} s" if value >= 1e6 else f"{value / 1e3:g} ms" if value >= 1e3 else f"{value:g} µs"


class Axis:
    """Runs between the powers of ten that enclose the values."""

    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        self.low = math.floor(math.log10(min(values)) + 0.01)  # A rate just short of 10,000 needs no decade of its own.
        self.high = max(math.ceil(math.log10(max(values))), self.low + 1)
        self.start, self.end = start, end
        self.ticks = [10.0**power for power in range(self.low, self.high + 1)]

    def place(self, value: float) -> float:
        return round(self.start + (self.end - self.start) * (math.log10(value) - self.low) / (self.high - self.low), 1)


def text(x: float, y: float, content: str, style: str) -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(content)}</text>'


def chart(title: str, x_title: str, series: Series, y_label: Label) -> str:
    points = [point for line in series.values() for point in line]
    across, up = Axis([x for x, _ in points], LEFT, RIGHT), Axis([y for _, y in points], BOTTOM, TOP)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"',
        ' role="img" font-family="sans-serif" font-size="12" fill="#333">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(LEFT, 20, title, 'font-size="14" font-weight="bold"'),
        text((LEFT + RIGHT) / 2, HEIGHT - 10, x_title, 'text-anchor="middle"'),
    ]
    for tick in across.ticks:
        parts.append(f'<path d="M{across.place(tick)} {TOP}V{BOTTOM}" stroke="#ddd"/>')
        parts.append(text(across.place(tick), BOTTOM + 16, count(tick), 'text-anchor="middle"'))
    for tick in up.ticks:
        parts.append(f'<path d="M{LEFT} {up.place(tick)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 6, up.place(tick) + 4, y_label(tick), 'text-anchor="end"'))
    for number, (name, line) in enumerate(series.items()):
        colour, places = COLOURS[number % len(COLOURS)], [(across.place(x), up.place(y)) for x, y in line]
        path = " ".join(f"{x},{y}" for x, y in places)
        parts.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.extend(f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in places)
        parts.append(text(LEFT + 110 * number, 40, f"● {name}", f'fill="{colour}"'))
    return "\n".join([*parts, "</svg>\n"])
