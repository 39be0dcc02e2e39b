"""Benchmarks beside stock LeRobot. Run them with `make bench`."""
