"""What adapters are written against."""
