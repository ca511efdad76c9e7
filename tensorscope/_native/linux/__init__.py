"""Modules that exist only in Linux builds."""
