"""The Python ends of loader/daemon/: `connect`, `headrace serve` and `headrace status`."""
