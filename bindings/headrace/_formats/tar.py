"""Finds the files in a tar archive without reading them.

The tarfile module takes a damaged header for the end of the archive, and so would lose samples.
It also takes three times as long, which is minutes for ImageNet's shards.
"""

import os
import re
from collections.abc import Callable, Iterator

LONGEST_LABEL = 1 << 20

Read = Callable[[int, int], bytes]  # that many bytes, or fewer at the end, from that offset

_BLOCK = 512
_LONGEST_EXTRA = 1 << 20
_USUAL_PADDING = 258 * _BLOCK
_LARGEST_RECORD = 8192  # blocks
_FILES = b"0\0007"
_HARD_LINK, _SYMBOLIC_LINK, _SPARSE = b"12S"
_EXTRAS = {ord("L"): b"path", ord("K"): b"linkpath", ord("x"): None}
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"PK\3\4")
_RECORD = re.compile(rb"(\d{1,9}) ([^=]*)=")


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's form for large ones
        return int.from_bytes(field[1:], "big")
    return int(field.partition(b"\0")[0].strip() or b"0", 8)


def _size(header: bytes) -> int:
    counted = header[:148] + 8 * b" " + header[156:]
    stored = _number(header[148:156])
    if stored != sum(counted) and stored != sum(memoryview(counted).cast("b")):  # as old tars add
        raise ValueError
    return _number(header[124:136])


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    folder = header[345:500].partition(b"\0")[0] if header[257:263] == b"ustar\0" else b""
    return folder + b"/" + name if folder else name


def _pax_records(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = 0
    while record := _RECORD.match(content, start):
        start += int(record[1])
        if not record.end() < start <= len(content):
            raise ValueError
        yield record[2], content[record.end() : start - 1]


def _is_padding(end: int, total: int, read_last: Callable[[], bytes]) -> bool:
    """tar fills its last record with zeros. A record has 20 blocks, or the number given with -b,
    which is a round one if it is large. A download that stopped leaves zeros too, and those nearly
    always start within a file."""
    if total - end <= _USUAL_PADDING:
        return True
    sizes = {1 << power for power in range(_LARGEST_RECORD.bit_length())}
    if any(read_last()):
        sizes |= {*range(10, _LARGEST_RECORD, 10), *range(64, _LARGEST_RECORD, 64)}
    used = end + 2 * _BLOCK
    return any(total == used + -used % (size * _BLOCK) for size in sizes)


def _entries(read: Read, total: int, path: str) -> Iterator[tuple[int, bytes, bytes, int, int]]:
    """Each one's type, name, link, offset and size."""
    offset = last = 0  # where the last file ends
    extras: dict[bytes, bytes] = {}
    while (header := read(_BLOCK, offset)).strip(b"\0"):
        try:
            if len(header) < _BLOCK:
                raise ValueError
            kind, size = header[156], _size(header)
            size = size if kind in _EXTRAS else int(extras.get(b"size", size))
            if size < 0 or (kind in _EXTRAS and size > _LONGEST_EXTRA):
                raise ValueError
            if kind in _EXTRAS:
                content, key = read(size, offset + _BLOCK), _EXTRAS[kind]
                extras.update({key: content} if key else _pax_records(content))
        except ValueError:
            if not offset and header.startswith(_COMPRESSED):
                raise ValueError(f"{path} is compressed; random access needs a plain tar") from None
            problem = f"has a damaged header at byte {offset}" if offset else "is not a tar archive"
            raise ValueError(f"{path} {problem}") from None
        name = extras.get(b"path", _name(header)).partition(b"\0")[0]
        size = 0 if kind in b"123456" else size
        offset += _BLOCK
        if size > total - offset:
            raise ValueError(f"{path} is truncated within {os.fsdecode(name)}")
        if kind not in _EXTRAS:
            link = extras.get(b"linkpath", header[157:257]).partition(b"\0")[0]
            is_sparse = any(key.startswith(b"GNU.sparse") for key in extras)
            yield _SPARSE if is_sparse else kind, name, link, offset, size
            extras = {}
        last = offset + size if size else last
        offset += size + -size % _BLOCK
    if len(header) < _BLOCK:
        raise ValueError(f"{path} is truncated: it lacks the zeros that end a tar archive")
    is_padding = _is_padding(offset, total, lambda: read(8, max(last - 8, 0)))
    if read(total - offset if is_padding else 1 << 16, offset).strip(b"\0"):
        raise ValueError(f"{path} has more after its end at byte {offset}; was it joined by cat?")
    if not is_padding:
        raise ValueError(f"{path} has only zeros from byte {offset}; was its download cut short?")


def members(
    read: Read, total: int, path: str, note: Callable[[bytes, int, int], None] | None = None
) -> dict[bytes, tuple[int, int]]:
    """The offset and size of each file. `note` is told of each as it is passed."""
    found: dict[bytes, tuple[int, int]] = {}
    for kind, name, link, offset, size in _entries(read, total, path):
        if kind in _FILES and not name.endswith(b"/"):
            if name in found:  # tar would keep the later, and WebDataset both
                raise ValueError(f"{path} holds {os.fsdecode(name)} twice; give each its own key")
            found[name] = offset, size
            if note:
                note(name, offset, size)
        elif kind == _HARD_LINK and link in found:
            found[name] = found[link]
        elif kind in (_HARD_LINK, _SYMBOLIC_LINK, _SPARSE):
            raise ValueError(
                f"{path}:{os.fsdecode(name)} is a link or a sparse file; pack the archive with "
                "tar --dereference, and without --sparse"
            )
    return found
