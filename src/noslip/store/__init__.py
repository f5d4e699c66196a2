"""`.noslip/`: the SQLite database of runs and their samples."""
