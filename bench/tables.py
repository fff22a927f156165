"""The benchmark's results as tables."""

from typing import Any

import numpy as np
from rich import box
from rich.table import Table
from rich.text import Text

from headrace._report.simulation import POLICIES

from . import first_epoch, overhead, paper, profiling, traces, training, turns, varied, workloads
from .loaders import HEADRACE, TORCH

_IN_FULL = "The same runs in full"
_PAPER = "The paper's experiments: idleness of a simulated accelerator, %"
NOT_IN_MANUAL = _IN_FULL, _PAPER  # it has their plots


def _table(title: str, caption: str, *columns: str) -> Table:
    table = Table(
        title=Text(title, "bold"),
        caption=Text(caption, "dim"),
        title_justify="left",
        caption_justify="left",
        box=box.SIMPLE_HEAD,
        min_width=78,
    )
    for index, column in enumerate(columns):
        table.add_column(column, justify="right" if index else "left")
    return table


def _verdict(target: str, met: bool) -> Text:
    return Text(f"{target}: {'met' if met else 'MISSED'}", "green" if met else "red")


def _spread(figure: dict[str, float], scale: float = 1, form: str = ".1f") -> str:
    median, lowest, highest = (format(scale * value, form) for value in figure.values())
    return median if lowest == highest else f"{median} ({lowest}-{highest})"


def _not_run(reasons: dict[str, str]) -> str:
    return "".join(f" {peer} did not run: {reason}." for peer, reason in reasons.items())


def contest_table(title: str, caption: str, contests: dict[str, Any]) -> Table:
    columns = {
        "idleness, %": ("idleness", 100, ".1f"),
        "samples/s": ("samples_per_second", 1, ",.0f"),
        "CPU a sample, ms": ("cpu_seconds_for_a_sample", 1e3, ".2f"),
        "memory, MiB": ("memory_bytes", 2**-20, ",.0f"),
        "first batch, ms": ("first_batch_seconds", 1e3, ",.0f"),
        "p99 wait, ms": ("p99_wait_seconds", 1e3, ",.1f"),
    }
    table = _table(title, f"Medians, and in brackets the range. {caption}", "", "loader", *columns)
    for case, loaders in contests.items():
        for place, (name, figures) in enumerate(loaders.items()):
            cells = (_spread(figures[figure], *form) for figure, *form in columns.values())  # type: ignore[arg-type]
            table.add_row("" if place else case, name, *cells)
    return table


def _with_first(later: float, first: float) -> str:
    return f"{100 * later:.1f} / {100 * first:.0f}"


def _idleness(row: dict[str, Any]) -> str:
    return _with_first(row["idleness"]["median"], row["first_epoch_idleness"]["median"])


def idleness_table(results: dict[str, Any]) -> Table:
    loaders = list(dict.fromkeys(name for one in results.values() for name in one["loaders"]))
    table = _table(
        "Idleness of a simulated accelerator, %",
        f"Over {traces.MEASURED_EPOCHS} epochs; after the slash, the first epoch with its "
        "start-up. A second target is for in order.",
        *("trace", *loaders, "target"),
    )
    for name, result in results.items():
        rows = result["loaders"]
        cells = (_idleness(rows[one]) if one in rows else "" for one in loaders)
        targets = ", ".join(f"{100 * target:g}" for target in result["targets"].values())
        table.add_row(name, *cells, _verdict(targets, result["met"]))
    return table


def trace_tables(results: dict[str, Any]) -> list[Table]:
    contests = {name: result["loaders"] for name, result in results.items()}
    return [idleness_table(results), contest_table(_IN_FULL, "", contests)]


def habit_tables(result: dict[str, Any]) -> list[Table]:
    table = _table(
        "Datasets that nobody has edited, in samples a second",
        f"Two workers each, on {result['data']}. Medians of {turns.ROUNDS} pairs of epochs, and in "
        f"brackets their range.{_not_run(result['not_run'])}",
        *("dataset", TORCH, HEADRACE, "times torch", "target"),
    )
    for name, habit in result["habits"].items():
        rates = (f"{habit['loaders'][one]['samples_per_second']:,.0f}" for one in (TORCH, HEADRACE))
        (found,) = habit["targets"]
        times = "{:.2f} ({:.2f}-{:.2f})".format(found["times"], *found["range"])
        table.add_row(name, *rates, times, _verdict(f"{found['target']:g}", found["met"]))
    mean = [figures_table("Taken together", "", result["figures"])] if result["figures"] else []
    return [table, *mean]


def paper_tables(results: dict[str, Any]) -> list[Table]:
    table = _table(
        _PAPER,
        "Medians, and in brackets the range.",
        *("against", "", *paper.LOADERS),
    )
    for axis, points in results.items():
        for place, (value, row) in enumerate(points.items()):
            cells = (_spread(row[one], 100) if one in row else "" for one in paper.LOADERS)
            table.add_row("" if place else axis, value, *cells)
    return [table]


def reordering_tables(results: dict[str, Any]) -> list[Table]:
    caption = "Headrace has native=False. The accelerator is simulated."
    return [contest_table("Reordering alone, on photos", caption, results)]


def stream_tables(result: dict[str, Any]) -> list[Table]:
    caption = "The accelerator is simulated. Memory is what the loader adds, with full queues."
    return [
        contest_table("Streams and torch's order", caption, result["contests"]),
        figures_table("Their targets", "The rates are of two workers.", result["figures"]),
    ]


def own_tables(result: dict[str, Any]) -> list[Table]:
    caption = f"Workers: {result['workers']}. Tuned: prefetch_factor=8, in_order=False and "
    caption += f"persistent workers.{_not_run(result['not_run'])}"
    return [contest_table("Your loader", caption, {"": result["loaders"]})]


def throughput_tables(title: str, results: dict[str, Any]) -> list[Table]:
    first = next(iter(results.values()))
    rates = _table(
        f"{title} ({first['samples']} samples; data: {first['data']})",
        f"Medians of {turns.ROUNDS} paired epochs. The gain is from cheaper samples, not from "
        f"reordering.{_not_run(first.get('not_run', {}))}",
        *("recipe", "loader", "samples/s", "first epoch", "against", "times (range)", "target"),
    )
    for recipe, result in results.items():
        label = recipe
        for name, figures in result["loaders"].items():
            cells = [label, name, *(f"{rate:,.0f}" for rate in figures.values())]
            targets = [target for target in result["targets"] if target["contender"] == name]
            if not targets:
                rates.add_row(*cells)
            for target in targets:
                times = "{:.2f} ({:.2f}-{:.2f})".format(target["times"], *target["range"])
                verdict = _verdict(f"{target['target']:g}", target["met"])
                rates.add_row(*cells, target["rival"], times, verdict)
                cells = [""] * 4
            label = ""
    caption = f"It asks for {workloads.LOAD:.0%} of the fastest loader's rate."
    fed = contest_table("Feeding a simulated accelerator", caption, {"": first["fed"]})
    limits = [figures_table("Its targets", "", first["figures"])] if "figures" in first else []
    return [rates, fed, *limits]


def first_epoch_tables(result: dict[str, Any]) -> list[Table]:
    caption = f"Headrace makes {result['rate']:,.0f} samples a second. Medians of the pairs."
    return [
        figures_table(f"A first epoch of {first_epoch.PHOTOS:,} photos", caption, result["figures"])
    ]


def varied_tables(results: dict[str, Any]) -> list[Table]:
    costs = _table("A sample's real cost, ms", "", "", "least", "median", "mean", "99th percentile")
    table = _table(
        "Idleness of a simulated accelerator, %",
        "After the slash, the first epoch with its start-up. MinatoLoader's policy is simulated, "
        "with no start-up and no overhead.",
        *("", "workers", "samples", *varied.LOADERS, "MinatoLoader"),
    )
    for name, result in results.items():
        found = np.ravel(result["costs"]) * 1e3
        marks = found.min(), np.median(found), found.mean(), np.percentile(found, 99)
        costs.add_row(name, *(f"{mark:.0f}" for mark in marks))
        for workers, row in result["workers"].items():
            cells = [*map(_idleness, row["loaders"].values())]
            cells += [_with_first(*row["minato"])] if "minato" in row else []
            table.add_row(name, str(workers), "replayed" if row["replayed"] else "real", *cells)
    return [costs, table]


def profiling_tables(result: dict[str, Any]) -> list[Table]:
    table = _table(
        "The profiler's cost",
        "The ImageNet recipe with and without it, and the standard error. A target is unclear if "
        "it is within two of those. Thumbnails show only the cost for each sample. Besides that, "
        f"tracing a Python worker's steps took {100 * result['tracing_share']:.2f}% of its first "
        f"{profiling.FIRST_SECONDS} seconds.",
        *("steps", "measured on", "a sample, us", "added, us", "% of a photo's time", "target"),
    )
    for way, rows in result["ways"].items():
        photo = rows["photos"]["seconds_for_a_sample"]
        for place, (title, row) in enumerate(rows.items()):
            added, error = row["seconds_added"], row["standard_error"]
            margin = profiling.TARGET * photo - added
            target = f"{100 * profiling.TARGET:g}"
            table.add_row(
                *("" if place else way, title, f"{1e6 * row['seconds_for_a_sample']:,.0f}"),
                f"{1e6 * added:.1f} ± {1e6 * error:.1f}",
                f"{100 * added / photo:.2f} ± {100 * error / photo:.2f}",
                _verdict(target, margin > 0) if abs(margin) > 2 * error else f"{target}: unclear",
            )
    return [table]


def advice_table(rows: dict[str, Any]) -> Table:
    heads = "loader", "advice", "foretold", "measured", "error, %"
    table = _table("Advice, and runs that follow it", "Times as fast. Medians.", *heads)
    for name, row in rows.items():
        gains = row["foretold"], row["measured"]
        error = f"{100 * (gains[0] / gains[1] - 1):+.0f}"
        table.add_row(name, row["change"], *(f"{gain:.2f}" for gain in gains), error)
    return table


def _mebibytes(count: int | None) -> str:
    return "" if count is None else f"{count / 2**20:,.0f}"


def memory_table(result: dict[str, Any]) -> Table:
    table = _table(
        f"Total memory over {result['epochs']} epochs, in MiB",
        "The PSS of all processes. The limit is torch's peak plus the budget. Growth compares the "
        "last five epochs with the five after the first; "
        f"up to {result['most_growth']:.0%} is flat.",
        *("loader", "peak", "limit", "growth", "target"),
    )
    for name, figures in result["loaders"].items():
        table.add_row(
            name,
            _mebibytes(figures["peak_bytes"]),
            _mebibytes(figures.get("limit_bytes")),
            f"{figures['growth']:+.1%}",
            _verdict("within, flat", figures["met"]) if "met" in figures else "",
        )
    return table


def overhead_tables(results: dict[str, Any]) -> list[Table]:
    table = _table(
        "Overhead, where reordering gains nothing",
        f"Two workers. Medians of {overhead.ROUNDS} paired epochs and of {overhead.STARTS} paired "
        f"starts. The targets: {overhead.RATE_TARGET:.0f}x torch's rate, and the first batch "
        f"within {overhead.FIRST_BATCH_TARGET}x torch's time.",
        *("dataset", "torch, samples/s", "times torch", "first batch, ms", "times torch", "target"),
    )
    for name, result in results["cases"].items():
        theirs, ours = result["loaders"].values()
        table.add_row(
            name,
            f"{theirs['samples_per_second']:,.0f}",
            f"{result['times_torch']:.2f}",
            f"{ours['first_batch_seconds'] * 1e3:.0f}",
            f"{result['first_batch_times_torch']:.2f}",
            _verdict("both", result["met"]),
        )
    caption = f"All processes' CPU time, times torch's, in batches of {overhead.LARGE_BATCH:,}."
    return [table, figures_table("Samples that are nearly free", caption, results["figures"])]


def figures_table(title: str, caption: str, figures: dict[str, Any]) -> Table:
    table = _table(title, caption, "figure", "measured", "target")
    for name, figure in figures.items():
        target = f"at {'least' if figure['at_least'] else 'most'} {figure['limit']:g}"
        table.add_row(name, f"{figure['value']:.3g}", _verdict(target, figure["met"]))
    return table


def remote_tables(results: dict[str, Any]) -> list[Table]:
    caption = (
        f"From local disk, Headrace makes {results['local_rate']:,.0f} samples a second. The "
        "accelerator is simulated, and asks for 40% of that."
    ) + _not_run(results.get("not_run", {}))
    columns = "loader", "idleness, %", "in the first epoch", "samples/s", "requests for each sample"
    measured = _table("From remote storage", caption, *columns, "the helper's CPU a sample, ms")
    for name, way in results["ways"].items():
        shares = (f"{100 * way[part]:.1f}" for part in ("idleness", "first_idleness"))
        helper = f"{1000 * way['helper_seconds']:.2f}" if way["helper_seconds"] else ""
        measured.add_row(name, *shares, f"{way['rate']:,.0f}", f"{way['requests']:.3f}", helper)
    columns = (
        "samples/s",
        "the link's load, %",
        "workers",
        "requests for each sample",
        "idleness, %",
    )
    simulated = _table("One of eight ranks on 100 Gbit/s", "All is simulated.", *columns)
    for one in results["simulated"]:
        counts = f"{one['workers']}", f"{one['requests']:.3f}"
        load, idleness = f"{100 * one['link']:.0f}", f"{100 * one['later']:.1f}"
        simulated.add_row(f"{one['rate']:,}", load, *counts, idleness)
    return [measured, figures_table("Its targets", "", results["figures"]), simulated]


def files_table(results: dict[str, Any]) -> Table:
    caption = "The files are made up. Memory is the peak that opening adds."
    columns = "file", "samples", "MB", "CPU seconds", "memory, times the file", "target"
    table, limits = _table("Opening long lists", caption, *columns), results["limits"]
    target = f"{limits['seconds']} s and {limits['times']} times"
    for name, cost in (results["lists"] | results["coco"]).items():
        seconds, times = cost["seconds"], cost["peak_bytes"] / cost["file_bytes"]
        met = seconds <= limits["seconds"] and times <= limits["times"]
        sizes = f"{cost['samples']:,}", f"{cost['file_bytes'] / 1e6:,.0f}"
        verdict = _verdict(target, met) if name in results["lists"] else ""
        table.add_row(name, *sizes, f"{seconds:.1f}", f"{times:.2f}", verdict)
    return table


def _sizing_table(results: dict[str, Any]) -> Table:
    sizing = _table(
        "Samples a second, by the number of workers",
        "Medians of turns.",
        "dataset",
        "fixed counts",
        "auto",
    )
    for name, result in results["sizing"].items():
        fixed = ", ".join(f"{count}: {rate:,.0f}" for count, rate in result["fixed"].items())
        sizing.add_row(name, fixed, f"{result['auto']:,.0f} with {result['auto_workers']}")
    return sizing


def guest_tables(results: dict[str, Any]) -> list[Table]:
    caption = f"One core, by {results['one_core_by']}."
    return [
        idleness_table(results["traces"]),
        _sizing_table(results),
        figures_table("In a guest", caption, results["figures"]),
    ]


def training_table(results: dict[str, Any]) -> Table:
    gpu, copies = results["gpu"], results["copies"]
    caption = (
        "There is no GPU, so its figures are NOT MEASURED. These show only that the code runs."
    )
    if gpu:
        caption = f"{results['workers']} workers."
    if copies:
        ring, pinned = copies["ring_bytes_per_second"], copies["pinned_bytes_per_second"]
        verdict = _verdict(f"{training.COPY_TARGET:.0%}", ring >= training.COPY_TARGET * pinned)
        caption += f" Copies: {ring / 1e9:.1f} of torch's {pinned / 1e9:.1f} GB/s; {verdict}."
    table = _table(
        f"Training on {gpu or 'the CPU, at a small size'}",
        caption,
        *("case", "fed by", "samples/s", "of resident", "idleness", "target"),
    )
    target = f"{training.SPEED_TARGET:.0%}, {training.IDLENESS_TARGET:.0%}"
    for case, rows in results["models"].items():
        for place, (name, row) in enumerate(rows.items()):
            if row is None:
                table.add_row("", name, training.OUT_OF_TIME, "", "", "")
                continue
            rate, idleness = row["samples_per_second"], row["idleness"]
            share = rate / rows[training.RESIDENT]["samples_per_second"]
            met = share >= training.SPEED_TARGET and idleness < training.IDLENESS_TARGET
            cells = "" if place else case, name, f"{rate:,.1f}", f"{share:.1%}", f"{idleness:.1%}"
            table.add_row(*cells, _verdict(target, met) if gpu and name == HEADRACE else "")
    return table


def scheduling_tables(results: dict[str, Any]) -> list[Table]:
    paper = _table(
        "Simulated idleness on the paper's workloads",
        "At full scale.",
        "workload",
        *POLICIES.values(),
        "target",
    )
    for name, result in results["paper"].items():
        cells = [f"{result['idleness'][policy]:.3%}" for policy in POLICIES.values()]
        paper.add_row(name, *cells, _verdict("below MinatoLoader", result["met"]))
    accuracy = results["accuracy"]
    caption = "Accuracy was not tested; give --digits."
    if accuracy:
        runs = [
            f"{name} {', '.join(f'{run:.1%}' for run in runs)}"
            for name, runs in accuracy["runs"].items()
        ]
        caption = f"Accuracy by seed: {'; '.join(runs)}."
    return [
        idleness_table(results["traces"]),
        _sizing_table(results),
        paper,
        figures_table("Scheduling", caption, results["figures"]),
    ]


def daemon_tables(results: dict[str, Any]) -> list[Table]:
    ways = _table(
        "Jobs of one daemon, and loaders of their own",
        "The ImageNet recipe. The CPU is for one image to reach them all, in ms.",
        *("trainers", "images/s in all", "CPU", "of that, the daemon's"),
    )
    for name, figures in results["sharing"]["ways"].items():
        times = (f"{figures[part] * 1e3:.2f}" for part in ("cpu_seconds", "daemon_cpu_seconds"))
        ways.add_row(name, f"{figures['images_per_second']:,.0f}", *times)
    speeds = results["transfer"]["bytes_per_second"].items()
    caption = "Over TCP, in GB/s: " + ", ".join(f"{way} {rate / 1e9:.1f}" for way, rate in speeds)
    shown = [ways, figures_table("The daemon", f"{caption}.", results["figures"])]
    if rows := results["reach"]:
        links = next(iter(rows.values()))["actors"]
        caption = "A sample costs 50 ms. The relay's CPU time for a sample is measured."
        title = "Ray's actors that one trainer can use (simulated)"
        shown.append(_table(title, caption, "sample", "relay, ms", "in chunks", *links))
        for size, row in rows.items():
            counts = map(str, row["actors"].values())
            times = (f"{row[part] * 1e3:.2f}" for part in ("relay_seconds", "chunked_seconds"))
            shown[-1].add_row(size, *times, *counts)
    return shown
