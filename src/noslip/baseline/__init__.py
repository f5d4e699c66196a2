"""The committed files: a suite's baseline, amendments to it, and its quarantine."""
