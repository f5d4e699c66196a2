"""`noslip dataset import`."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.case_files import SUFFIXES, load, ruler
from support.project import Project


def imported(project, source, *arguments):
    done = project.cli("dataset", "import", source, *arguments)
    assert done.code == 0, done.text
    return done.text, {str(case.input): case for case in load(project.root / "cases.jsonl")}


def test_a_held_out_split_stays_held_out_and_tags_are_kept(project):
    examples = [
        {"inputs": {"q": "a"}, "metadata": {"dataset_split": ["base", "holdout"], "tags": ["t"]}},
        {"inputs": {"q": "b"}, "splits": ["test"]},
    ]
    project.write("a.json", json.dumps({"version": 1, "examples": examples}))
    _, cases = imported(project, "a.json")
    assert [(cases[q].held_out, cases[q].tags) for q in "ab"] == [
        (True, ("base", "holdout", "t")),
        (False, ("test",)),
    ]


def test_text_like_a_formula_has_one_ruler_in_every_output(project):
    project.jsonl("a.jsonl", [{"input": "=1+1", "ideal": "- two"}])
    names = [f"out{suffix}" for suffix in SUFFIXES]
    assert not any(project.cli("dataset", "import", "a.jsonl", "-o", name).code for name in names)
    assert len({str(ruler(project.root / name)) for name in names}) == 1


def test_promptfoo_csv_runs_with_its_assertions(project):
    project.write(
        "tests.csv",
        """\
        Q,__expected,__expected2,__metadata:category,__prefix
        a,yes,,x,
        b,"contains-any:no, yes",not-icontains:SORRY,x,
        c,Note: no,,y,Hello
        d,starts-with:{{Q}},javascript:output.length > 1,y,
        e,levenshtein(1):yet,latency(200),y,
        """,
    )
    text, cases = imported(project, "tests.csv")
    assert cases["c"].graders == {"pass": {"type": "equals", "value": "Note: no"}}
    assert cases["d"].graders == {"pass": {"type": "starts-with", "value": "d"}}
    for left in ('"javascript"', '"latency": use a ceiling', 'the column "__prefix" (line 4)'):
        assert left in text
    project.passing("True")
    project.configure(graders={})
    (suite,) = project.run(repeats=1).suites
    assert {move.name: move.now for move in suite.slices} == pytest.approx({"x": 1, "y": 1 / 3})


def test_a_promptfoo_config_with_defaults_lists_and_other_files(project):
    project.write("more.csv", "city,answer,__expected\nRome,Italy,contains:Italy\n")
    project.write(
        "promptfooconfig.yaml",
        """\
        prompts: ["Where is {{city}}?"]
        defaultTest:
          assert: [{type: not-contains, value: sorry, metric: polite}]
        tests:
          - vars: {city: [Paris, Lyon], answer: France}
            assert: [{type: icontains, value: "{{answer}}"}]
          - vars: {city: Oslo, answer: Norway}
            threshold: 0.5
            assert:
              - {type: equals, value: Norway, weight: 3}
              - {type: llm-rubric, value: Polite, provider: other}
              - {type: contains, value: x, transform: output.a}
          - file://more.csv
          - file://make.py:tests
        """,
    )
    text, cases = imported(project, "promptfooconfig.yaml")
    assert {name: case.expected for name, case in cases.items()} == {
        "Paris": "France",
        "Lyon": "France",
        "Oslo": "Norway",
        "Rome": "Italy",
    }
    assert cases["Lyon"].graders == {
        "polite": {"type": "contains", "value": "sorry", "negate": True},
        "pass": {"type": "icontains", "value": "France"},
    }
    weighted = cases["Oslo"].graders["pass"]
    assert [(part["type"], part["weight"]) for part in weighted["of"]] == [
        ("contains", 1),
        ("equals", 3),
        ("judge", 1),
    ]
    for left in ("make.py", "with a transform (line 7)", '"provider"', '"prompts"'):
        assert left in text


def test_openai_evals_accepts_each_ideal(project):
    rows = [{"input": "a", "ideal": ["no", "yes"]}, {"input": "b", "ideal": "no"}]
    text, _ = imported(project, project.jsonl("samples.jsonl", rows + rows[1:]))
    assert "an exact repeat of an earlier case (line 3)" in text and "starts-with" in text
    project.passing("True")
    project.configure(graders={"match": {"type": "starts-with"}})
    assert project.run(repeats=1).suites[0].metrics["match"].mean == 0.5


GOLDEN = {"input": "Hi", "expected_output": "Yo", "name": "k", "actual_output": "old"}
EXAMPLE = {"id": "k", "inputs": {"question": "Hi"}, "outputs": {"answer": "Yo"}, "dataset_id": "d"}
EVENT = {"id": "k", "input": "Hi", "expected": "Yo", "_xact_id": "1"}


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.json", [GOLDEN | {"additional_metadata": {"category": "s"}}], '"actual_output"'),
        ("a.jsonl", EXAMPLE | {"metadata": {"category": "s"}}, 'LangSmith\'s "dataset_id"'),
        ("a.csv", "id,input_question,output_answer,metadata_slice\nk,Hi,Yo,s", "from langsmith"),
        ("a.json", {"events": [EVENT | {"metadata": {"slice": "s"}}]}, '"_xact_id"'),
    ],
)
def test_exports_are_recognised(project, name, content, said):
    project.write(name, content if isinstance(content, str) else json.dumps(content))
    text, cases = imported(project, name)
    assert [(c.id, c.input, c.expected, c.slice) for c in cases.values()] == [
        ("k", "Hi", "Yo", "s")
    ]
    assert said in text


def test_import_replaces_no_file_unasked(project):
    project.jsonl("a.jsonl", [EVENT])
    kept = project.write("cases.jsonl", "mine")
    assert project.cli("dataset", "import", "a.jsonl").code == 2
    assert kept.read_text() == "mine"
    assert list(imported(project, "a.jsonl", "--force")[1]) == ["Hi"]


words = st.sampled_from(
    [
        *("vars", "assert", "type", "value", "threshold", "metadata", "tests", "defaultTest"),
        *("prompts", "options", "input", "inputs", "ideal", "expected_tools", "tags", "graders"),
        *("__expected", "equals", "assert-set", "similar", "contains-any"),
    ]
)
data = st.recursive(
    words | st.none() | st.integers(0, 2) | st.just(""),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
)
tools = st.sampled_from(["promptfoo", "deepeval", "langsmith", "braintrust", "openai-evals"])


@settings(max_examples=100)
@given(st.dictionaries(words, data), tools)
def test_any_data_imports_or_is_refused(tmp_path_factory, content, tool):
    project = Project(tmp_path_factory.getbasetemp())
    project.write("import.json", json.dumps(content))
    done = project.cli("dataset", "import", "import.json", "--from", tool, "--force")
    assert done.code in (0, 2), done.text


def test_public_files_import(project, public_data):
    _, cases = imported(project, public_data / "peers/promptfoo/tests.csv")
    assert len(cases) == 68
    assert all(case.graders["pass"]["value"] == case.expected for case in cases.values())


def test_an_error_names_the_output_file_and_not_its_temporary_copy(project):
    project.write("long.jsonl", json.dumps({"input": "x" * 40_000, "ideal": "y"}))
    done = project.cli("dataset", "import", "long.jsonl", "-o", "cases.xlsx")
    assert done.code == 2 and " cases.xlsx is unchanged" in f" {done.text}"
    assert not (project.root / "cases.xlsx").exists()
