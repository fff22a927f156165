"""Deferred images: in a worker, Pillow's work is recorded, and run in C once pixels are needed."""
