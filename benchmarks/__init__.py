"""Measurements that are too slow for the tests, or need outside data. Run each as `python -m benchmarks.NAME`."""
