"""Plain-text formatting for plans and reports."""

from collections.abc import Iterable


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


def printable(message: object) -> str:
    """A file's name may hold line breaks, terminal codes and bytes that are no text."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(message))
