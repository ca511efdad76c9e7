"""Experiments on native code, and their findings. `guard` and `audit` need the Linux build."""
