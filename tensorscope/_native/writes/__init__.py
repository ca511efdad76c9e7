"""Which bytes a write touches, and who else sees them."""
