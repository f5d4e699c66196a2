import subprocess
import sys
from contextlib import chdir
from xml.etree import ElementTree

import pytest

import noslip
from noslip.inline import InconclusiveWarning, Suite
from support.services import AWKWARD

FLOOR = {"type": "floor", "metric": "correct", "min": 0.5}
GATES = [FLOOR, FLOOR | {"min": 0.75}, FLOOR | {"min": 0.99}, FLOOR | {"min": 0.3, "by": "slice"}]
COUNTING = "not (log := open('calls', 'a')).write('.') * 0 and not log.close() and i % 4"
PLUGIN = ["--disable-plugin-autoload", "-p", "noslip.pytest_plugin", "-p", "no:cacheprovider"]


def outcomes(project, *arguments, capsys=None):
    """Each test's outcome and message, from a pytest run: in this process, given `capsys`."""
    arguments = [*PLUGIN, "--junitxml=junit.xml", "--noslip-seed=0", "--assert=plain", *arguments]
    if capsys:
        with chdir(project.root):
            pytest.main(arguments)
    else:
        command = [sys.executable, "-m", "pytest", *arguments]
        subprocess.run(command, cwd=project.root, capture_output=True, check=False)
    cases = ElementTree.parse(project.root / "junit.xml").iter("testcase")
    return {c.get("name"): (c[0].tag, c[0].text) if len(c) else ("pass", "") for c in cases}


def verdicts(found):
    return {name: outcome for name, (outcome, _) in found.items()}


@pytest.fixture
def gated(project):
    project.cases(80)
    project.configure({"tiers": {"nightly": {"repeats": 1}}}, gates=GATES)
    project.passing(COUNTING)
    return project


def test_each_gate_is_a_test_of_one_run(gated, capsys):
    found = outcomes(gated, "noslip.yaml", capsys=capsys)
    assert verdicts(found) == {
        "floor-correct": "pass",
        "floor-correct-2": "skipped",
        "floor-correct-3": "failure",
        "floor-correct-by-slice": "pass",
    }
    assert "inconclusive" in found["floor-correct-2"][1]
    assert 'c0: correct 0.0%, expected "yes", got "no"' in found["floor-correct-3"][1]
    assert len((gated.root / "calls").read_text()) == 80


@pytest.mark.slow
def test_xdist_workers_share_one_run(gated):
    found = outcomes(gated, "--noslip", "-p", "xdist.plugin", "-n", "2")
    assert sorted(verdicts(found).values()) == ["failure", "pass", "pass", "skipped"]
    assert len((gated.root / "calls").read_text()) == 80


def test_collecting_or_deselecting_calls_no_agent(gated, capsys):
    outcomes(gated, "--noslip", "--collect-only", capsys=capsys)
    assert "<GateItem floor-correct-by-slice>" in capsys.readouterr().out
    outcomes(gated, "--noslip", "-m", "not noslip", capsys=capsys)
    assert not (gated.root / "calls").exists()


def test_a_plain_pytest_run_loads_and_spends_nothing(gated):
    gated.write(
        "test_other.py",
        """
        import sys
        def test_loaded():
            ours = {name for name in sys.modules if name.startswith(("noslip", "numpy", "msgspec"))}
            assert ours == {"noslip", "noslip.pytest_plugin"}
        """,
    )
    assert verdicts(outcomes(gated)) == {"test_loaded": "pass"}


def test_inconclusive_fails_where_it_blocks(gated, capsys):
    gated.configure(gates=[FLOOR, FLOOR | {"min": 0.75, "on_inconclusive": "block"}])
    found = verdicts(outcomes(gated, "noslip.yaml", capsys=capsys))
    assert found == {"floor-correct": "pass", "floor-correct-2": "failure"}


@pytest.mark.parametrize(
    ("agent", "outcome"),
    [
        ("import noslip\ndef run(i): raise noslip.Unavailable('down')", "error"),
        ("import no_such_module", "error"),
        ("def run(i): raise ValueError('boom')", "failure"),
    ],
)
def test_an_outage_is_an_error_and_a_crash_a_failure_even_with_no_baseline(
    gated, capsys, agent, outcome
):
    gated.configure({"tiers": {"nightly": {"repeats": 1}}})
    gated.write("agent.py", agent)
    found = outcomes(gated, "noslip.yaml::main::regression-correct", capsys=capsys)
    assert verdicts(found) == {"regression-correct": outcome}


def test_a_bad_config_is_a_collection_error_with_its_line(gated, capsys):
    gated.configure(gates=[FLOOR | {"metric": "corect"}])
    ((outcome, message),) = outcomes(gated, "noslip.yaml", capsys=capsys).values()
    assert outcome == "error" and "noslip.yaml, line" in message and "Traceback" not in message


def test_awkward_text_stays_text_in_pytests_output(gated, capsys):
    rows = [{"id": f"{i}{AWKWARD}", "input": i, "expected": AWKWARD} for i in range(40)]
    gated.jsonl("cases.jsonl", [row | {"slice": AWKWARD} for row in rows])
    assert set(verdicts(outcomes(gated, "noslip.yaml", capsys=capsys)).values()) == {"failure"}
    printed = capsys.readouterr().out
    assert not any(part in printed for part in ("\x1b[31mred", "\x00", "##[", " ::", "\n::"))


CASES = [{"id": f"c{i}", "input": i, "expected": i * 2} for i in range(200)]


def matches(output, expected):
    return output == expected


def suite(root, agent, **options):
    defaults = {"dataset": CASES, "graders": {"right": matches}}
    return Suite("double", agent=agent, root=root, **(defaults | options))


def test_a_python_suite_is_promoted_guarded_and_accepted(tmp_path):
    good, worse = (
        suite(tmp_path, lambda i: i * 2),
        suite(tmp_path, lambda i: i * 2 if i % 4 else -1),
    )
    with pytest.warns(InconclusiveWarning, match="no baseline"):
        good.assert_passes()
    good.promote()
    assert good.assert_passes(tier="pr", seed=0).verdict == "pass"
    with pytest.raises(AssertionError, match="fail: regression right"):
        worse.assert_passes(tier="pr", seed=0)
    worse.run()
    worse.accept("Faster")
    assert worse.run().exit_code == 0


def test_a_python_suites_changed_ruler_is_no_assertion_error(tmp_path):
    first = suite(tmp_path, lambda i: i * 2)
    first.run()
    first.promote()
    edited = suite(tmp_path, lambda i: i * 2, dataset=CASES[1:])
    with pytest.raises(noslip.Unavailable, match="ruler changed"):
        edited.assert_passes()
    edited.rebaseline()
    edited.assert_passes()


def test_a_lambda_grades_by_its_own_code_and_is_part_of_the_ruler(tmp_path):
    first = suite(tmp_path, int, graders={"right": lambda output: output >= 100})
    assert first.run().suites[0].metrics["right"].mean == 0.5
    first.promote()
    assert (
        suite(tmp_path, abs, graders={"right": lambda output: output >= 100}).run().exit_code == 0
    )
    edited = suite(tmp_path, int, graders={"right": lambda output: output > 100})
    assert "ruler changed" in edited.run().reason


def test_a_python_suite_takes_files_options_and_async_functions(project):
    async def agent(i):
        return "yes"

    project.cases(40)
    result = suite(
        project.root,
        {"python": agent, "concurrency": 2},
        dataset=project.root / "cases.jsonl",
        graders={"correct": {"type": "equals"}, "a.b": {"type": "python", "value": matches}},
        gates=[FLOOR],
        tiers={"nightly": {"repeats": 2}},
    ).assert_passes()
    assert (result.suites[0].samples.total, result.suites[0].metrics["a.b"].mean) == (80, 1)


def test_a_python_suites_mistakes_name_their_place(tmp_path):
    with pytest.raises(noslip.NoslipError, match=r'Suite\("double"\), case 2: the id "c0"'):
        suite(tmp_path, str, dataset=CASES[:1] * 2).run()
    with pytest.raises(noslip.NoslipError, match='Did you mean "tiers"'):
        suite(tmp_path, str, tier={}).run()
    with pytest.raises(noslip.NoslipError, match="repeats must be a whole number"):
        suite(tmp_path, str).run(repeats=2.5)
