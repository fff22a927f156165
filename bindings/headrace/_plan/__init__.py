"""From settings to decisions. Nothing here starts anything that lasts."""
