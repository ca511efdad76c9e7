"""Guard pages and the check for the GIL."""
