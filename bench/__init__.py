"""The benchmarks behind `headrace bench`."""
