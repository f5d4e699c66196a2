"""The commands that change a baseline: promote, accept, rebaseline and quarantine."""
