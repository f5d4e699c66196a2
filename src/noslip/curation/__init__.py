"""`noslip dataset`: checking, comparing, splitting, growing and importing datasets."""
