"""Pretrains the starter base: `python -m tools.starter --help`."""
