"""Every figure on the performance page. Run `python -m benchmarks --help`."""
