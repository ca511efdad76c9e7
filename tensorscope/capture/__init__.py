"""From the live process to the model."""
