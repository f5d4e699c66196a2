"""`noslip run` and `noslip merge`. Start at run.py."""
