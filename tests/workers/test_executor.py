"""What is wrong with an `executor` shows before any cluster is contacted."""

import sys

import pytest

from noslip.agents.remote import on_cluster

UNUSED = "tcp://127.0.0.1:8786"  # `check` contacts no scheduler


def refusal(project, executor):
    project.cases(2)
    project.passing("True")
    project.configure(agent={"python": "agent:run", "executor": executor})
    done = project.cli("check")
    assert done.code == 2, done.text
    return done.text


@pytest.mark.parametrize(
    ("executor", "said"),
    [
        ("ray", '"executor" cannot be "ray"'),
        ({"dask": "scheduler"}, "like tcp://scheduler:8786"),
        ({"dask": "${NO_SUCH_SCHEDULER}"}, "NO_SUCH_SCHEDULER is not set"),
        ({"dask": UNUSED, "files": ["index/*"]}, '"index/*" matches no file'),
    ],
)
def test_a_bad_executor_is_a_config_error(project, executor, said):
    text = refusal(project, executor)
    assert said in text and "noslip.yaml, line" in text


def test_a_missing_extra_names_the_install_command(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "dask extra: `pip install distributed`" in refusal(project, "dask")


def test_too_much_to_send_names_the_largest_files(project):
    with project.write("weights.bin", b"").open("wb") as file:
        file.truncate(on_cluster.MOST_BYTES + 1)
    assert 'limit of 100 MB. The largest are "weights.bin"' in refusal(project, {"dask": UNUSED})
