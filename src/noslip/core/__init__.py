"""Records, results and errors, and the helpers for text, files and git that all packages use."""
