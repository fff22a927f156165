"""What the trainer and each worker did, as far back as the journal goes."""

from headrace._core import Cause, Doing, Event
from headrace._plan.decisions import Grain
from headrace._report.findings import Findings

WAITS: dict[int, str] = {
    Cause.WORK: "waiting for busy workers",
    Cause.SLOW_SAMPLES: "waiting for slow samples",
    Cause.FETCHING: "waiting for remote storage",
    Cause.COLLATION: "waiting for collation",
    Cause.COPYING: "waiting for copying",
    Cause.EPOCH_START: "waiting for an epoch's start",
    Cause.SAMPLER: "waiting for the sampler",
}
KINDS = WAITS | {doing: doing.name.lower() for doing in Doing}


def activity(kind: int, findings: Findings) -> str:
    decisions = findings.decisions
    is_whole = kind == Doing.COLLATION and decisions.grain.value is not Grain.SAMPLES
    return "loading and collation" if is_whole else KINDS[kind]


def title(event: Event, findings: Findings) -> str:
    if event.kind != Doing.SAMPLES:
        return activity(event.kind, findings) + (f" of {event.samples}" if event.samples else "")
    path = findings.path(event.key) if event.key >= 0 else None
    more = f" and {event.samples - 1} more" if event.samples > 1 else ""
    return f"sample {event.key}{f' ({path})' if path else ''}{more}"


def events(findings: Findings) -> list[Event]:
    """By their start, which for the first is 0."""
    found = sorted(findings.history.events(), key=lambda event: (event.start, event.seconds))
    return [event._replace(start=event.start - found[0].start) for event in found]


def lanes(found: list[Event]) -> dict[int, str]:
    """Their names, from top to bottom."""
    numbers = sorted({0, *(event.lane for event in found)}, key=lambda lane: (lane < 0, abs(lane)))
    return {
        lane: f"worker {lane - 1}" if lane > 0 else f"thread {-lane - 1}" if lane else "trainer"
        for lane in numbers
    }
