"""Changing a file of cases while keeping the rest of it as it was."""
