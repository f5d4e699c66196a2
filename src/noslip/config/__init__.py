"""noslip.yaml: line-marked sections, and the options that the runner itself reads."""
