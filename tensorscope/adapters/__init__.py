"""What each library hides from the collector, and how to see it safely."""
