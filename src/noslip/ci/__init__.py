"""noslip in a CI service: writing its workflows, and the steps that they run."""
