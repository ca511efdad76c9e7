"""Repeated calls in child processes, under injected faults."""
