import pytest


@pytest.fixture
def floored(project):
    """40 cases, of which the first four fail. It passes, and one run takes 80 samples."""
    project.cases(40, slices=2)
    project.passing("i >= 4")
    gates = [{"type": "floor", "metric": "correct", "min": 0.5}]
    project.configure({"tiers": {"nightly": {"repeats": 2}}}, gates=gates)
    return project
