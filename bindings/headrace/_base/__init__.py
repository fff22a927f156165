"""Small parts that know nothing of loaders."""
