"""IPython."""
