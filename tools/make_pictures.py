"""Draws the manual's pictures from real runs.

python tools/make_pictures.py [folder]      # docs/images by default
"""

import html
import io
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
import torch_weft as weft
from torch import nn

STEPS, TRIES = 2, 20
# In pixels, for a monospaced font of 12.
WIDTH, LEFT, MARGIN, BAR, LETTER = 900, 84, 12, 28, 7.3
LANES = {"program": 16, "executor": 64}
AXIS, LEGEND, HEIGHT = 108, 144, 168
COLOURS = {"recording": "#fde6c8", "flush": "#d9f2dc", "wait": "#eeeeee", "kernel": "#d7ebfa"}
#: How the profiler's name for each kind of span begins.
PREFIXES = {
    "recording": "step ",
    "flush": "weft::flush for an optimizer step",
    "wait": "weft::wait ",
    "kernel": "weft::kernel ",
}


class Span(NamedTuple):
    kind: str
    name: str
    start_ms: float
    end_ms: float


def draw_graph(path: Path) -> None:
    """The model of "A first model"."""
    weft.sync()  # Earlier work could bring about a head start.
    model = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 10)).to("weft")
    with torch.no_grad():
        y = model(torch.randn(128, 64).to("weft")).softmax(-1)
    weft.explain(y, svg=path, file=io.StringIO())


def spans_of(work: Callable[[], None]) -> list[Span]:
    with torch.profiler.profile() as profile:
        work()
    origin = min(event.time_range.start for event in profile.events())
    return [
        Span(
            kind,
            event.name.removeprefix("weft::").removeprefix("kernel "),
            (event.time_range.start - origin) / 1e3,
            (event.time_range.end - origin) / 1e3,
        )
        for kind, prefix in PREFIXES.items()
        for event in profile.events()
        if event.name.startswith(prefix)
    ]


def profile_training() -> list[Span]:
    model = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 64)).to("weft")
    x, y = torch.randn(512, 256).to("weft"), torch.randn(512, 64).to("weft")
    optimizer = torch.optim.SGD(model.parameters(), 1e-2)

    def train() -> None:
        for step in range(1, STEPS + 1):
            with torch.profiler.record_function(f"step {step}"):
                optimizer.zero_grad()
                loss = F.mse_loss(model(x), y)
                loss.backward()
                optimizer.step()
        loss.item()

    # The first try compiles, and other programs may disturb any, so the promptest is drawn.
    tries = (spans_of(train) for _ in range(TRIES))
    return min(tries, key=lambda spans: sum(s.end_ms for s in spans if s.kind != "kernel"))


def text(x: float, y: float, words: str) -> str:
    return f'<text x="{x:.1f}" y="{y}">{html.escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, kind: str) -> str:
    place = f'x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}"'
    return f'<rect {place} fill="{COLOURS[kind]}" stroke="#667" stroke-width=".5"/>'


def timeline(spans: list[Span]) -> Iterator[str]:
    end_ms = max(span.end_ms for span in spans)
    scale = (WIDTH - LEFT - MARGIN) / end_ms
    size = f'width="{WIDTH}" height="{HEIGHT}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" font-family="monospace" font-size="12" {size}>'
    yield f'<rect {size} fill="white"/>'
    for lane, y in LANES.items():
        yield text(MARGIN, y + 18, lane)
    for kind, name, start, end in spans:
        x, width = LEFT + start * scale, (end - start) * scale
        y = LANES["executor" if kind == "kernel" else "program"]
        label = text(x + 4, y + 18, name) if len(name) * LETTER + 6 <= width else ""
        yield f"<g><title>{html.escape(name)}</title>{box(x, y, width, BAR, kind)}{label}</g>"
    yield f'<path stroke="#667" d="M{LEFT} {AXIS}H{WIDTH - MARGIN}"/>'
    for fifth in range(5):
        x = LEFT + fifth * end_ms / 5 * scale
        yield f'<path stroke="#667" d="M{x:.1f} {AXIS}v5"/>'
        yield text(x, AXIS + 18, f"{fifth * end_ms / 5:.1f} ms")
    for column, kind in enumerate(COLOURS):
        yield box(LEFT + 120 * column, LEGEND, 12, 12, kind)
        yield text(LEFT + 120 * column + 18, LEGEND + 10, kind)
    yield "</svg>\n"


def main(folder: Path) -> None:
    draw_graph(folder / "graph.svg")
    (folder / "timeline.svg").write_text("\n".join(timeline(profile_training())), encoding="utf-8")


if __name__ == "__main__":
    torch.set_num_threads(1)  # The program's thread then has a core to itself, even with only two.
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "docs" / "images")
