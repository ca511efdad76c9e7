"""Reading live objects."""
