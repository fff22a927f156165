"""What a process says only once."""

import logging

_log = logging.getLogger("headrace")

_ways_to_keep_order: list[str] = []  # the first is that by which Headrace came in
_has_told_of_moves = False


def name_way_to_keep_order(words: str) -> None:
    if not _ways_to_keep_order:
        _ways_to_keep_order.append(words)


def keep_quiet_about_moves() -> None:
    global _has_told_of_moves
    _has_told_of_moves = True


def tell_of_moves() -> None:
    if not _has_told_of_moves:
        keep_quiet_about_moves()
        _log.warning(
            "Headrace delivered ready samples ahead of a slow one. Each sample still comes once an "
            "epoch; %s to keep the sampler's order.",
            next(iter(_ways_to_keep_order), "pass in_order=True"),
        )
