"""The words that options take, for the loader and for the command line."""

from typing import Literal

OrderName = Literal["auto", "samples", "batches", "strict", "torch"]
OnErrorName = Literal["raise", "skip", "replace"]
