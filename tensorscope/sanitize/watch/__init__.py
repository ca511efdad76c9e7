"""`watch`, which runs code and finds the lines that write to an array's bytes."""
