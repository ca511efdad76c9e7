"""Writes to torch tensors."""
