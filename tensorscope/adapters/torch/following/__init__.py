"""Follow torch's operations while a cell runs, for `%%inplace`."""
