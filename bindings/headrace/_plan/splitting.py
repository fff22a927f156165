"""Whether a Hugging Face dataset gives the same rows one by one as it does in a batch.

Its __getitems__ hands a transform the whole batch, and the transform may pad to the longest row.
"""

import contextlib
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch.utils import data

from headrace._base import child, generators
from headrace._base.decision import Decision
from headrace._base.differences import differences
from headrace._plan.settings import Settings

_PROBED_ROWS = 4
_PROBE_SECONDS = 60.0
_LEAST_ROW_BYTES = 4096  # smaller rows cost alike, and several times more if read singly
_MEDIA = ("Image", "Audio", "Video")

_Columns = dict[str, list[Any]]
_probed: weakref.WeakKeyDictionary[Any, tuple[object, bool]] = weakref.WeakKeyDictionary()


def table_of(dataset: Any) -> Any:
    """None if it is no datasets.Dataset, nor a subset of one."""
    while type(dataset) is data.Subset:
        dataset = dataset.dataset
    return dataset if type(dataset) is getattr(sys.modules.get("datasets"), "Dataset", 0) else None


def _media_of(table: Any) -> set[str]:
    kinds = {type(one).__name__ for one in table.features.values() if getattr(one, "decode", False)}
    return kinds.intersection(_MEDIA)


def _other_size(value: Any) -> Any:
    if hasattr(value, "reduce") and hasattr(value, "mode"):  # one of Pillow's images
        return value.resize((value.width + 37, value.height + 64))
    return value * 2 if isinstance(value, str | list) else value


def _transformed(transform: Callable[[_Columns], Any], parts: list[_Columns]) -> Any:
    generators.seed_globals(0)
    batches = [transform(part) for part in parts]
    rows = [
        {name: column[place] for name, column in batch.items()}
        for batch in batches
        for place in range(len(batch[next(iter(batch))]))
    ]
    return rows, generators.save_globals()


def _agreements(table: Any) -> Iterator[bool]:
    """On some rows as they are, and then with one value of each column made larger."""
    transform = table.format["format_kwargs"]["transform"]
    plain = table.with_format(None, columns=table.format["columns"])
    keys = np.linspace(0, len(table) - 1, _PROBED_ROWS).astype(int).tolist()

    def read(varied: str | None) -> _Columns:
        columns: _Columns = plain[keys]
        if varied is not None:
            columns[varied][1] = _other_size(columns[varied][1])
        return columns

    for varied in (None, *plain.format["columns"]):
        rows = zip(*(columns := read(varied)).values(), strict=True)
        singles = [
            {name: [value] for name, value in zip(columns, row, strict=True)} for row in rows
        ]
        try:
            alone = _transformed(transform, singles)
        except Exception:
            yield varied is not None  # then real rows do not vary so either
            continue
        yield not any(differences(_transformed(transform, [read(varied)]), alone, ""))


def _agrees(table: Any) -> bool:
    return all(_agreements(table))


def _probe(table: Any, context: Any) -> bool:
    with contextlib.suppress(TimeoutError):
        return bool(child.ask(_agrees, table, context=context, seconds=_PROBE_SECONDS))
    return False


def _treats_rows_alone(table: Any, settings: Settings) -> bool:
    transform = table.format["format_kwargs"]["transform"]
    if table not in _probed or _probed[table][0] is not transform:
        _probed[table] = transform, _probe(table, settings.multiprocessing_context)
    return _probed[table][1]


def may_split(table: Any, settings: Settings) -> Decision[bool]:
    kind = table.format["type"]
    if kind is None:
        return Decision(True)
    if kind in ("numpy", "torch"):
        has_gaps = any(column.null_count for column in table.data.columns)
        return Decision(not has_gaps, "a missing value changes the type of its batch's column")
    if kind != "custom":
        return Decision(False, f"the dataset has the format {kind!r}")
    if _media_of(table) != {"Image"}:
        return Decision(False, "the dataset's transform is given whole batches")
    options = settings.options
    if settings.seeds_batches or options.record is not None or options.replay is not None:
        return Decision(False, "a stored state or log has its transform seeded for each batch")
    return Decision(_treats_rows_alone(table, settings), "its transform may mix a batch's rows")


def gains_by_splitting(table: Any) -> bool:
    return bool(_media_of(table) or table.data.nbytes >= _LEAST_ROW_BYTES * table.data.num_rows)
