"""Experiments on native code, and their findings. All but `verdicts` needs the Linux build."""
