"""Magics and the command line: thin calls of the Python interface."""
