"""Why the trainer waited: `report()`, and `headrace profile`."""
