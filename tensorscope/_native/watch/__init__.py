"""What a watch compares, and the trace function that looks after each line."""
