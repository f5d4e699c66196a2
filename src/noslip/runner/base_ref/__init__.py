"""`--base REF`: which suites a change touches, and how it alters its own gates."""
