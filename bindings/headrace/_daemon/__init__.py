"""The Python ends of loader/daemon/: a job's connection, and a dataset that is served."""
