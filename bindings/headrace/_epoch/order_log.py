"""The order log: which keys made up each batch, so that a reordered run can be repeated.

It is JSON Lines, and only ever appended to. docs/formats.md describes it.
"""

import codecs
import errno
import json
import os
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from headrace._base import seeding
from headrace._base.arguments import expand
from headrace._base.transport import key_numbers
from headrace._epoch.cursor import Cursor

_FORMAT = "headrace order log"
_VERSION = 2
_HEADER = json.dumps({"format": _FORMAT, "version": _VERSION}).encode() + b"\n"
_LONGEST_LINE = 1 << 28
_LONGEST_HEADER = 1024


class LoggedBatch(NamedTuple):
    line: int
    number: int
    positions: list[int]
    keys: list[int]
    lead: list[int]


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        entry = json.loads(line.removeprefix(codecs.BOM_UTF8).decode())
    except (ValueError, RecursionError):
        return None
    return entry if isinstance(entry, dict) else None


def _check_header(path: str, entry: dict[str, Any] | None) -> None:
    if entry is None or entry.get("format") != _FORMAT:
        raise ValueError(f"{path} is not a Headrace order log in UTF-8")
    if entry.get("version") not in range(1, _VERSION + 1):
        raise ValueError(f"{path} has version {entry.get('version')!r}; upgrade Headrace to use it")


def _first_line(file: Any) -> bytes:
    head: bytes = file.read(_LONGEST_HEADER).removeprefix(codecs.BOM_UTF8).lstrip()
    file.seek(0)
    return head.split(b"\n")[0]


def _for_rank(path: Any, rank: int) -> str:
    return expand(path).replace("{rank}", str(rank))


class EpochLog:
    """Records or replays one epoch, or both."""

    def __init__(self, record: Any, rank: int, reader: "Reader | None") -> None:
        self._record, self._rank, self.reader = record and _for_rank(record, rank), rank, reader
        self.recorder: Recorder | None = None
        self.name = ""

    def begin(self, cursor: Cursor, first: Sequence[Any]) -> None:
        # What sets this epoch apart from the others in a log.
        checksum = zlib.crc32(key_numbers(first))
        self.name = f"{self._rank}-{cursor.base_seed:x}-{cursor.epoch}-{checksum:x}"
        if self._record is not None:
            self.recorder = Recorder(self._record, self.name, cursor.settings.has_first_seeds)
        if self.reader is not None:
            cursor.lead = next(self.reader.batches(self.name)).lead
            self.reader.check_seeds(self.name)


def _append(path: str, text: bytes) -> None:
    """In one write, so that the lines of several loaders do not mix; and all of it or nothing."""
    with open(path, "a+b", buffering=0) as file:
        size = file.tell()
        # After a run that died in mid-line, the header tells a reader to pass over that line.
        if not size or os.pread(file.fileno(), 1, size - 1) != b"\n":
            text = (b"\n" if size else b"") + _HEADER + text
        try:
            written = file.write(text)
        except OSError as error:
            error.filename = path
            raise
        if written != len(text):
            if (end := file.tell()) == os.fstat(file.fileno()).st_size:
                file.truncate(end - written)
            raise OSError(errno.ENOSPC, "the order log could not be written whole", path)


class Recorder:
    def __init__(self, path: str, epoch: str, has_first_seeds: bool) -> None:
        self._path, self._epoch = os.path.abspath(path), epoch
        self._seeds = {} if has_first_seeds else {"seeds": seeding.VERSION}
        with open(path, "a+b", buffering=0) as file:
            if file.tell():
                file.seek(0)
                _check_header(path, _parse(_first_line(file)))
        _append(self._path, b"")

    def write(
        self,
        index: int,
        number: int,
        positions: Sequence[int],
        keys: list[Any],
        lead: Sequence[int],
    ) -> None:
        entry = {
            "epoch": self._epoch,
            "batch": index,
            "number": number,
            "positions": list(positions),
            "keys": key_numbers(keys).tolist(),
            **self._seeds,
        }
        if not index and len(lead):
            entry["lead"] = list(map(int, lead))
        _append(self._path, json.dumps(entry, separators=(",", ":")).encode() + b"\n")


def _is_batch(entry: dict[str, Any]) -> bool:
    lists = [entry.get("positions"), entry.get("keys"), entry.get("lead", [])]
    if not isinstance(entry.get("epoch"), str) or not all(isinstance(x, list) for x in lists):
        return False
    counts = [entry.get("batch"), entry.get("number"), *entry["positions"]]
    if not all(type(key) is int and 0 <= key < 2**31 for key in entry.get("lead", ())):
        return False
    paired = len(entry["positions"]) == len(entry["keys"])
    return paired and all(type(count) is int and 0 <= count < 2**63 for count in counts)


def _run_of(epoch: str) -> str:
    """The rank and the base seed."""
    return "-".join(epoch.split("-")[:2])


def open_reader(replay: Any, rank: int, known: "Reader | None") -> "Reader":
    path = _for_rank(replay, rank)
    return known if known and known.path == path else Reader(path)


class Reader:
    """Keeps only where each batch's line is."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._absolute = os.path.abspath(path)
        self._epochs: dict[str, list[tuple[int, int]]] = {}
        self._first_seeds: dict[str, bool] = {}
        broken = 0
        with open(path, "rb") as file:
            _check_header(path, _parse(_first_line(file)))
            offset = 0
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
                place, offset = (number, offset), offset + len(line)
                if not line.removeprefix(codecs.BOM_UTF8).strip():
                    continue
                entry = _parse(line)
                if entry is not None and "format" in entry:
                    _check_header(path, entry)
                    broken = 0
                elif broken or (entry is not None and not _is_batch(entry)):
                    raise ValueError(f"{path}, line {broken or number}: this is not a batch")
                elif entry is None:
                    broken = number
                else:
                    self._add(entry, place)

    def _add(self, entry: dict[str, Any], place: tuple[int, int]) -> None:
        batches = self._epochs.setdefault(entry["epoch"], [])
        # A later recording, of a repeated or a resumed epoch, replaces the earlier from there on.
        # One that was resumed from a run without a log has no beginning, and is of no use.
        if entry["batch"] <= len(batches):
            batches[entry["batch"] :] = [place]
            for name in (entry["epoch"], _run_of(entry["epoch"])):
                self._first_seeds[name] = "seeds" not in entry

    def check_seeds(self, epoch: str) -> None:
        if self._first_seeds.get(epoch) != self._first_seeds.get(_run_of(epoch)):
            raise ValueError(
                f"{self.path} has epochs with one base seed from two releases of Headrace, whose "
                "seeds differ; keep only the lines of one release"
            )

    def has_first_seeds(self, rank: int, base_seed: int) -> bool:
        return self._first_seeds.get(f"{rank}-{base_seed:x}", False)

    def batches(self, epoch: str) -> Iterator[LoggedBatch]:
        if not self._epochs.get(epoch):
            raise ValueError(
                f"{self.path} has no record of this epoch from its start; seed the run as the "
                "recorded one was seeded, and give it the same sampler"
            )
        with open(self._absolute, "rb") as file:
            for number, offset in self._epochs[epoch]:
                file.seek(offset)
                entry = _parse(file.readline())
                if entry is None or not _is_batch(entry):
                    raise ValueError(f"{self.path} has changed since it was opened")
                yield LoggedBatch(
                    number,
                    entry["number"],
                    entry["positions"],
                    entry["keys"],
                    entry.get("lead", []),
                )
