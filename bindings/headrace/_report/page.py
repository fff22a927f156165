"""A report as one HTML page, which has no script and loads nothing."""

import html
import math
from collections.abc import Iterable, Sequence
from typing import TextIO

import numpy as np

from headrace._base.format import format_seconds, printable
from headrace._core import Doing
from headrace._report import text, timeline
from headrace._report.findings import Findings

_WIDTH, _MARGIN, _LANE = 960, 76, 18
_MOST_EVENTS = 3000
_BINS = 60

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Headrace report</title>
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 960px; margin: 2em auto; padding: 0 1em; }
h2 { font-size: 1.1em; margin: 1.6em 0 .4em; }
td { padding: .1em 1em .1em 0; vertical-align: top; overflow-wrap: anywhere; }
td:nth-child(2) { min-width: 8em; }
td:first-child, .bars td { white-space: nowrap; }
.bars td:first-child { text-align: right; min-width: 2.6em; }
.bar { height: .8em; margin-top: .35em; background: #2b7bba; }
svg { width: 100%; font-size: 12px; fill: currentColor; }
pre { white-space: pre-wrap; }
.wait { fill: #d1495b; color: #d1495b; } .samples { fill: #2b7bba; color: #2b7bba; }
.collation { fill: #e09f3e; color: #e09f3e; } .assembly { fill: #4c956c; color: #4c956c; }
</style>
"""


def _escape(value: object) -> str:
    return html.escape(printable(value))


def _table(rows: Iterable[Sequence[object]]) -> str:
    cells = ("".join(f"<td>{_escape(cell)}</td>" for cell in row) for row in rows)
    body = "".join(f"<tr>{row}</tr>" for row in cells)
    return body and f"<table>{body}</table>"


def _bars(seconds: dict[str, float]) -> str:
    body = "".join(
        f"<tr><td>{share:.0%}</td><td style='width:240px'><div class=bar style='width:{share:.1%}'>"
        f"</div></td><td>{format_seconds(seconds[name])}</td><td>{_escape(name)}</td></tr>"
        for name, share in text.shares(seconds)
    )
    return body and f"<table class=bars>{body}</table>"


def _box(kind: str, x: float, y: float, width: float, height: float, title: str) -> str:
    place = f"x={x:.1f} y={y:.1f} width={max(width, 0.3):.1f} height={height:.1f}"
    return f"<rect class={kind} {place}><title>{_escape(title)}</title></rect>"


def _label(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f"<text x={x:.0f} y={y:.0f} text-anchor={anchor}>{_escape(words)}</text>"


def _picture(title: str, height: int, parts: Iterable[str]) -> str:
    view = f"0 0 {_WIDTH + 40} {height}"
    return f"<svg role=img aria-label='{title}' viewBox='{view}'>{''.join(parts)}</svg>"


def _distribution(findings: Findings) -> str:
    logs = np.log10(np.maximum(findings.seconds()["wall"], 1e-7))
    if not len(logs):
        return ""
    counts, edges = np.histogram(logs, _BINS, (logs.min() - 0.05, logs.max() + 0.05))
    width, top = (_WIDTH - _MARGIN) / _BINS, math.log1p(counts.max())
    parts = [
        _label(_MARGIN - 8, 22, f"{counts.max():,}", "end"),
        _label(_MARGIN - 8, 150, "0", "end"),
    ]
    for place, count in enumerate(counts):
        x, height = _MARGIN + place * width, 135 * math.log1p(count) / top
        low, high = (format_seconds(10**edge) for edge in edges[place : place + 2])
        if count:
            parts.append(
                _box(
                    "samples", x, 150 - height, width - 1, height, f"{count:,} from {low} to {high}"
                )
            )
        if place % 10 == 0:
            parts.append(_label(x, 168, low))
    caption = "<p>Samples by their recent cost. Both axes are logarithmic.</p>"
    return caption + _picture("The distribution of costs", 175, parts)


def _timeline(findings: Findings) -> str:
    events = timeline.events(findings)
    if not events:
        return ""
    note = ""
    if len(events) > _MOST_EVENTS:
        waits = [place for place, event in enumerate(events) if event.kind in timeline.WAITS] or [0]
        worst = max(waits, key=lambda place: events[place].seconds)
        first = min(max(worst - _MOST_EVENTS // 2, 0), len(events) - _MOST_EVENTS)
        events, note = (
            events[first : first + _MOST_EVENTS],
            " This is the part around its longest wait.",
        )
    lanes = timeline.lanes(events)
    rows = {lane: place * _LANE for place, lane in enumerate(lanes)}
    start, end = events[0].start, max(event.start + event.seconds for event in events)
    scale, bottom = (_WIDTH - _MARGIN) / max(end - start, 1e-6), len(rows) * _LANE + 16
    parts = [_label(_MARGIN - 8, rows[lane] + 12, name, "end") for lane, name in lanes.items()]
    parts += [
        _label(_MARGIN + seconds * scale, bottom, format_seconds(start + seconds))
        for seconds in np.linspace(0, end - start, 7)
    ]
    for event in events:
        kind = "wait" if event.kind in timeline.WAITS else timeline.KINDS[event.kind]
        title = f"{timeline.title(event, findings)}: {format_seconds(event.seconds)}"
        x, width = _MARGIN + (event.start - start) * scale, event.seconds * scale
        parts.append(_box(kind, x, rows[event.lane], width - (width > 3), _LANE - 3, title))
    doings = {timeline.KINDS[doing]: timeline.activity(doing, findings) for doing in Doing}
    names = {"wait": "waiting", **doings}
    legend = " ".join(
        f"<span class={kind}>&#9632;</span>&nbsp;{name}" for kind, name in names.items()
    )
    caption = f"<p>{legend}</p><p>The trainer trains in the gaps of its lane.{note}</p>"
    return caption + _picture("The timeline", bottom + 6, parts)


def write(findings: Findings, file: TextIO) -> None:
    stats = findings.stats
    slowest = (
        (format_seconds(slow.seconds), f"sample {slow.key!r:.200}", findings.path(slow.key) or "")
        for slow in stats.slowest
    )
    sections = {
        "Why it waited": _bars(stats.waits),
        "What to try": _table((text.gain(advice), advice.change) for advice in findings.advice),
        "Timeline": _timeline(findings),
        "What a sample costs": _distribution(findings),
        "The costliest steps": _bars(stats.steps),
        "The slowest samples": _table(slowest),
        "Totals": _table(text.summary(findings) if stats.batches else ()),
        "The plan": f"<pre>{'<br>'.join(map(_escape, str(findings.plan).splitlines()[1:]))}</pre>",
    }
    lead = "Nothing has been measured."
    if stats.batches:
        lead = f"Waiting took <b>{stats.idleness:.1%}</b> of the time: {text.verdict(findings)}."
    file.write(f"{_HEAD}<h1>{_escape(text.title(findings))}</h1>\n<p>{lead}</p>\n")
    file.writelines(f"<h2>{title}</h2>\n{body}\n" for title, body in sections.items() if body)
    file.write("</html>\n")
