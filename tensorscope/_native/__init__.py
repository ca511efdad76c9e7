"""Extension modules built from cysrc/. Each has a stub here."""
