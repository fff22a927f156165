"""From files to a catalog."""
