"""Remote storage. Nothing here imports torch or NumPy, so its helper process starts at once."""
