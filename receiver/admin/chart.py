"""Lays out the overview's stacked bars, in percent of the plot, so that the SVG fits any width."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from itertools import count
from typing import NamedTuple

STACK = ("processed", "discarded", "pending", "retrying", "dead")  # These are stacked from the bottom up.
THINNEST = 2.0  # One dead event among thousands must still be visible, so no segment is thinner than this.


class Segment(NamedTuple):
    state: str
    top: float
    height: float


class Bar(NamedTuple):
    start: datetime
    last_minute: datetime
    summary: str
    segments: list[Segment]


class Chart(NamedTuple):
    bars: list[Bar]
    ceiling: int
    totals: dict[str, int]


def lay_out(hours: Mapping[datetime, Counter[str]]) -> Chart:
    ceiling = _round_above(max(states.total() for states in hours.values()))
    totals = {state: sum(states[state] for states in hours.values()) for state in STACK}
    return Chart([_bar(hour, states, ceiling) for hour, states in hours.items()], ceiling, totals)


def _bar(hour: datetime, states: Counter[str], ceiling: int) -> Bar:
    present, segments, top = [state for state in STACK if states[state]], [], 100.0
    for state in present:
        height = max(100 * states[state] / ceiling, THINNEST)
        top -= height
        segments.append(Segment(state, round(top, 2), round(height, 2)))
    summary = ", ".join(f"{states[state]:,} {state}" for state in present)
    return Bar(hour, hour + timedelta(minutes=59), f"{hour:%H:%M} UTC: {summary}", segments)


def _round_above(most: int) -> int:
    """Return the top of the axis: an even, round number with room for segments that were thickened to THINNEST."""
    steps = (digit * 10**power for power in count() for digit in (2, 4, 6, 8, 10))
    return int(next(step for step in steps if step >= most * 1.07))
