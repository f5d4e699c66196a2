"""Importing and calling users' Python, which may block, hang or exit."""
