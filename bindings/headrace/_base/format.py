"""Plain-text formatting for plans and reports."""

from collections.abc import Iterable, Sequence


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def format_seconds(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} us"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"


def format_rows(title: str, rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join([title, *(f"  {label:<10} {text}" for label, text in rows)])


def format_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is flush left, and the others flush right."""
    lines = [[printable(cell) for cell in row] for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in lines
    )


def printable(message: object) -> str:
    """A file's name may hold line breaks, terminal codes and bytes that are no text."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(message))
