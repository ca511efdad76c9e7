"""The kernel's half of the interactive views, whose other half is in labextension/."""
