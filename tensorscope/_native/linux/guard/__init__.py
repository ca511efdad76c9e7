"""Guard pages, the check for the GIL, and the faults that an audit injects."""
