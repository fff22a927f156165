"""Samples that C makes: the pipelines, the datasets, and how the loader recognises them."""
