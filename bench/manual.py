"""`./run figures RESULTS`: rewrites the manual's tables and plots from `headrace bench --json`,
or from `headrace prove`.

A page marks a place as `<!-- figures: NAME -->` and `<!-- end -->`. Those that the results know
nothing of stay as they are."""

import json
import re
import statistics
import sys
from pathlib import Path
from typing import Any

from rich.table import Table

from . import drop_in, plots, tables, traces
from .context import describe_theft
from .loaders import HEADRACE, TORCH, TORCH_TUNED
from .suites import SUITES

_PLACE = re.compile(r"(<!-- figures: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_HEADLINE_SUITES = {"traces", "images", "detection", "speech", "volumes", "daemon"}
_HELP_SUITES = {"habits", "traces", "images", "detection", "speech", "volumes", "reordering"}


def _rows(*rows: Any) -> str:
    lines = [
        "| " + " | ".join(str(cell).replace("|", "\\|") for cell in row) + " |" for row in rows
    ]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def _markdown(table: Table) -> str:
    heads = [column.header for column in table.columns]
    body = _rows(heads, *zip(*(column.cells for column in table.columns), strict=True))
    return f"**{table.title}.** {table.caption}".strip() + f"\n\n{body}"


def _hardware(results: dict[str, Any]) -> str:
    return "{cpu}, {cores} cores, Python {python}, torch {torch}".format(**results["machine"])


def _headline(results: dict[str, Any]) -> str:
    def idleness(loader: str) -> str:
        rows = [one for name, one in results["traces"].items() if name != traces.SHORT_STEPS]
        found = [one["loaders"][loader]["idleness"]["median"] for one in rows]
        return f"{100 * min(found):.2g} to {100 * max(found):.2g}%"

    def rates(*workloads: Any) -> list[str]:
        return [
            ", ".join(f"{one['loaders'][loader]['samples_per_second']:,.0f}" for one in workloads)
            for loader in (TORCH, HEADRACE)
        ]

    others = rates(*(results[name] for name in ("detection", "speech", "volumes")))
    ways = results["daemon"]["sharing"]["ways"]
    four, apart = (f"{ways[way]['images_per_second']:,.0f}" for way in ("4 jobs", "4 loaders"))
    table = _rows(
        ("", "torch", "Headrace"),
        (
            "Idleness of a simulated accelerator, on five cost traces",
            *map(idleness, (TORCH, HEADRACE)),
        ),
        ("Images a second on the ImageNet recipe", *rates(results["images"]["plain"])),
        ("Samples a second for detection, speech and volumes", *others),
        ("Images a second for four jobs in all", "", f"{apart} apart, {four} by the daemon"),
    )
    return f"On the same machine:\n\n{table}"


def _gains(results: dict[str, Any]) -> str:
    habits = results["habits"]["habits"]
    rows = [(name, f"{habit['targets'][0]['times']:.1f}") for name, habit in habits.items()]
    table = _rows(
        *zip(("Dataset", "Times torch's rate"), *rows[: len(drop_in.TARGETS)], strict=True)
    )
    return f"With only the import changed ({_hardware(results)}):\n\n{table}"


def _help(results: dict[str, Any]) -> str:
    def times(*found: Any) -> str:
        gains = sorted({round(one["targets"][0]["times"], 1) for one in found})
        return " to ".join(map(str, sorted({gains[0], gains[-1]}))) + " times as fast"

    def habits(*names: str) -> str:
        return times(*(results["habits"]["habits"][name] for name in names))

    def idleness(*contests: Any) -> str:
        theirs, ours = (
            100 * statistics.mean(one[loader]["idleness"]["median"] for one in contests)
            for loader in (TORCH_TUNED, next(name for name in contests[0] if HEADRACE in name))
        )
        return f"{ours:.1f}% idle, against {theirs:.1f}%"

    standard = (results["traces"][name]["loaders"] for name in traces.STANDARD)
    own = "own_class", "database", "exif_handling", "folder_subclass", "by_hand", "with_a_mask"
    crowded = results["reordering"]["some warped, too few cores"]
    return _rows(
        ("Your dataset", "Beside torch's loader; for idleness, a tuned one and a simulated GPU"),
        ("An `ImageFolder` with the usual transforms", times(results["images"]["plain"])),
        ("Your own, on JPEGs with Pillow", habits(*own)),
        ("Hugging Face's, or WebDataset", habits("hugging_face", "web_dataset")),
        ("timm's augmentation, or many crops", habits("timm_recipe", "multi_crop")),
        ("Images that `torchvision.io` or OpenCV decode", habits("tensor_v2", "opencv")),
        (
            "Detection, speech or volumes, once moved to Headrace's datasets",
            times(*(results[name] for name in ("detection", "speech", "volumes"))),
        ),
        ("Any whose samples differ widely in cost, with cores to spare", idleness(*standard)),
        ("Any that keeps all cores busy with other work", f"No gain: {idleness(crowded)}"),
    )


def _block(name: str, results: dict[str, Any], page: str) -> str | None:
    if name == "help":
        return _help(results) if results.keys() >= _HELP_SUITES else None
    if name == "headline":
        return _headline(results) if results.keys() >= _HEADLINE_SUITES else None
    if name == "gains":
        return _gains(results) if "habits" in results else None
    if name not in results:
        return None
    command = (
        results.get("command") or f"headrace bench --suite {name} --repeats {results['repeats']}"
    )
    is_named = _hardware(results) in _PLACE.sub("", page)
    source = f"From `{command}`" + ("." if is_named else f" ({_hardware(results)}).")
    source = f"{source} {describe_theft(results.get('stolen', {}).get(name, 0))}".rstrip()
    source += "".join(
        f" Its {stage}: {outcome}." for stage, outcome in results.get("proof", {}).items()
    )
    made = SUITES[name].tables(results[name])
    shown = (one for one in made if str(one.title) not in tables.NOT_IN_MANUAL)
    return "\n\n".join([*map(_markdown, shown), source])


def rewrite(results: dict[str, Any], project: Path) -> None:
    def replace(place: re.Match[str]) -> str:
        block = _block(place[2], results, place.string)
        return place[0] if block is None else f"{place[1]}{block}\n{place[3]}"

    for page in (project / "README.md", *project.glob("docs/*.md")):
        page.write_text(_PLACE.sub(replace, page.read_text()))
    plots.draw(results, project / "docs/plots")


if __name__ == "__main__":
    try:
        given = json.loads(Path(sys.argv[1]).read_bytes())
        rewrite(given, Path(sys.argv[2]))
    except (OSError, ValueError, LookupError, TypeError) as error:
        sys.exit(f"{sys.argv[1]} should be the output of `headrace bench --json`: {error!r}")
