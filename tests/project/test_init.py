"""The starter project."""


def test_init_writes_a_project_that_passes_and_overwrites_nothing(project):
    assert [project.cli(step).code for step in ("init", "check", "run", "promote")] == [0] * 4
    assert project.run().verdict == "pass"
    assert project.cli("init").code == 2
