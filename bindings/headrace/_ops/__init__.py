"""What C can compute: the pipelines and the collations."""
