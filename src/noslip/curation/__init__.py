"""`noslip dataset`: checking, comparing, splitting, growing and importing golden sets."""
