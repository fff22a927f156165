"""Put first on PYTHONPATH by `headrace run`, for its sitecustomize."""
