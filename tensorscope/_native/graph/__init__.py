"""Algorithms on graphs of integers."""
