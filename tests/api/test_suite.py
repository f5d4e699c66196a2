"""Several `noslip.Suite` objects in one folder, as in a notebook."""

import pickle

import pytest

import noslip

CASES = [{"id": f"c{n}", "input": f"question {n}", "expected": "yes"} for n in range(10)]


def suite(project, name="s", answer="yes", dataset=CASES):
    graders = {"correct": {"type": "equals"}}
    return noslip.Suite(
        name, dataset=dataset, agent=lambda _: answer, graders=graders, root=project.root
    )


@pytest.mark.parametrize("extension", ["json", "jsonl", "csv", "html", "md", "xml"])
def test_a_report_replaces_an_earlier_report(project, extension):
    result, path = suite(project).run(), project.root / f"out.{extension}"
    assert result.write(path) == noslip.load(config=project.root).write(path) == result.write(path)


def test_no_suites_dataset_or_baseline_is_replaced(project):
    project.jsonl("d.jsonl", CASES)
    first = suite(project, dataset="d.jsonl")
    own = first.run()
    first.promote()
    for result in (own, noslip.load(own.id, config=project.root), suite(project, "t").run()):
        for path in (project.root / "d.jsonl", project.root / "baselines/s.json"):
            before = path.read_bytes()
            with pytest.raises(noslip.NoslipError, match="another name"):
                result.write(path)
            assert path.read_bytes() == before


def test_a_suite_promotes_its_own_run(project):
    good, bad = suite(project), suite(project, answer="no")
    first, _ = good.run(), bad.run()
    assert good.promote()[0].run == first.id
    second = good.run()
    assert suite(project).promote(second)[0].run == second.id


def test_a_pickled_result_holds_no_held_out_text(project):
    hidden = {"id": "h", "input": "a secret question", "expected": "yes", "split": "holdout"}
    pickled = pickle.dumps(suite(project, dataset=[*CASES, hidden]).run(repeats=1))
    assert b"secret" not in pickled
    assert len(pickle.loads(pickled).rows()) == 11
