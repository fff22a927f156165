"""Every private name of another library that Headrace uses, each behind a probe."""
