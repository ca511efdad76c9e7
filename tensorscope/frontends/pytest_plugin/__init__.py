"""The pytest plugin. pytest loads `entry`, which imports the rest when a test first needs it."""
