"""The page traps of a watch."""
