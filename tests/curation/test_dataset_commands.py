"""`noslip dataset check`, `diff`, `split` and `add`."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from noslip.core.records import Case
from noslip.curation.add import add
from noslip.curation.target import of_file
from noslip.datasets.cases import canonical
from noslip.datasets.editing import Edit
from noslip.datasets.editing.files import edited
from noslip.store.canary import database_path, open_store, queued_cases
from support.case_files import SUFFIXES, load, ruler, write_cases, write_workbook


def findings(project, *arguments):
    done = project.cli("dataset", "check", *arguments, "-o", "check.json")
    (review,) = json.loads((project.root / "check.json").read_text())["datasets"]
    return done, {(found["kind"], *found["cases"]) for found in review["findings"]}


def test_check_finds_repeats_conflicts_and_leaks_without_quoting_held_out_cases(project):
    project.write(
        "cases.csv",
        """\
        id,input,expected,split
        a,Cancel my booking,cancel,
        b,cancel  my booking!,cancel,
        c,What is the weather,weather,
        d,what is the weather?,smalltalk,
        e,Please move my flight to Tuesday morning,move,
        f,Please move my flihgt to Tuesday morning,move,
        g,Unlock the vault,vault,holdout
        h,unlock the vault,vault,
        i,Book a table for 2 people tonight,2,
        j,Book a table for 3 people tonight,3,
        j,2+2,4,
        k,2-2,0,
        l,Where did you hide the purple elephant,zoo,holdout
        m,Where did you hide the purple elephants,zoo,
        """,
    )
    done, found = findings(project, "cases.csv")
    assert found == {
        ("duplicate", "a", "b"),
        ("conflict", "c", "d"),
        ("near_duplicate", "e", "f"),
        ("holdout_overlap", "g", "h"),
        ("holdout_near", "l", "m"),
        ("duplicate_id", "j", "j"),
    }
    assert done.code == 1
    assert '"c" (line 4) and "d" (line 5)' in done.text
    assert "vault" not in done.text and "elephant" not in done.text


def test_check_finds_cases_in_watched_prompts(project):
    system = {"role": "system", "content": "You are a careful and friendly travel agent."}
    long = " ".join(f"word{i}" for i in range(60))
    asked = ["Can I bring my dog on the train?", "yes please", long, "Is there wifi on board?"]
    rows = [
        {"id": f"c{i}", "input": [system, {"role": "user", "content": text}], "expected": i}
        for i, text in enumerate(asked)
    ]
    project.jsonl("evals/cases.jsonl", rows)
    prompt = f"{system['content']}\nSay yes please.\nQ: can I bring\n  my DOG on the train\n"
    project.write("prompts/system.txt", prompt)
    project.write("agent.py", f"SHOT = 'Example:\\n{long[100:260]}'")
    project.configure(dataset="evals/cases.jsonl", watch=["prompts/**", "evals/**"])
    done, found = findings(project)
    assert found == {("in_prompt", "c0"), ("in_prompt", "c2")}
    assert "system.txt, line 3" in done.text and done.code == 1


def test_check_warns_of_small_slices_and_cases_that_never_pass(project):
    project.cases(59, slices=2)
    project.passing("i != 4")
    project.configure()
    project.baseline()
    done, found = findings(project)
    assert found == {("small_slice",), ("never_passes", "c4")}
    assert '"s1" has 29 cases' in done.text and "s0 30 50.8% 30 0" in done.text
    assert (done.code, project.cli("dataset", "check", "--strict").code) == (0, 1)


def test_check_notices_a_slice_that_is_spelled_two_ways(project):
    project.write("a.csv", "question,slice\nx,Refund\ny,refund\n")
    done, found = findings(project, "a.csv", "--column", "input=question")
    assert ("slice_spelling",) in found and '"Refund", "refund"' in done.text


def test_one_file_of_a_suites_glob_is_read_with_its_columns(project):
    project.write("evals/a.csv", "question\nwhere is my parcel today\n")
    project.write("p.txt", "Where is my parcel today?")
    project.configure(dataset={"path": "evals/*.csv", "columns": {"input": "question"}})
    _, found = findings(project, "evals/a.csv", "--prompt", "*.txt")
    assert [kind for kind, _ in found] == ["in_prompt"]


def test_diff_between_formats_and_revisions(project):
    rows = [{"id": name, "input": f"say {name}", "expected": 1} for name in "abcdef"]
    rows[5]["split"] = "holdout"
    write_cases(project.root / "golden.xlsx", rows)
    project.configure(dataset="*.xlsx")
    project.commit()
    rows[0]["expected"], rows[1]["slice"], rows[2]["id"] = 2, "new", "z"
    rows[3], rows[5]["input"] = {"id": "n", "input": "say n"}, "a secret"
    write_cases(project.root / "new.jsonl", rows[::-1])
    between = project.cli("dataset", "diff", "golden.xlsx", "new.jsonl").text
    assert "1 added, 1 removed, 2 edited, 1 renamed, 1 moved, 1 unchanged" in between
    assert 'a: expected "1" -> "2"' in between and "noslip rebaseline" in between
    assert "secret" not in between and "say f" not in between
    assert "6 unchanged" in project.cli("dataset", "diff").text
    write_cases(project.root / "golden.xlsx", rows)
    project.commit()
    for sides in (["HEAD~1"], ["HEAD~1", "HEAD"], ["HEAD~1:golden.xlsx", "new.jsonl"]):
        assert project.cli("dataset", "diff", *sides).text.split(":")[1:] == between.split(":")[1:]
    assert "neither a file nor a git revision" in project.cli("dataset", "diff", "nowhere").text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id,input\na,one\na,two\n", 'HEAD:cases.csv, line 3: the id "a" is already used'),
        (b"id,input\na,caf\xe9\n", "HEAD:cases.csv is not UTF-8 text"),
    ],
)
def test_diff_names_a_faulty_old_file_by_its_revision(project, content, message):
    project.write("cases.csv", content)
    project.commit()
    project.write("cases.csv", "id,input\na,one\n")
    done = project.cli("dataset", "diff", "cases.csv")
    assert done.code == 2 and message in done.text


def held_out(path):
    return {case.id for case in load(path) if case.held_out}


def numbered(count):
    return [{"id": f"c{i}", "input": f"say {i}", "slice": "aaabbc"[i % 6]} for i in range(count)]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_split_is_stratified_and_the_same_in_any_format_and_order(project, suffix):
    first = write_cases(project.root / "first.jsonl", numbered(60))
    path = write_cases(project.root / f"cases{suffix}", random.Random(1).sample(numbered(60), 60))
    before = ruler(path)
    assert [project.cli("dataset", "split", file).code for file in (first, path)] == [0, 0]
    assert held_out(path) == held_out(first)
    assert Counter(case.slice for case in load(path) if case.held_out) == {"a": 6, "b": 4, "c": 2}
    assert ruler(path) == before
    content = path.read_bytes()
    assert "no change" in project.cli("dataset", "split", path).text
    assert path.read_bytes() == content


def test_growth_moves_no_case_and_rotation_gives_each_a_turn(project):
    path = write_cases(project.root / "cases.jsonl", numbered(60))
    project.cli("dataset", "split", path)
    first = held_out(path)
    with path.open("a") as file:
        file.writelines(json.dumps(row) + "\n" for row in numbered(120)[60:])
    project.cli("dataset", "split", path)
    seen = held_out(path)
    assert len(seen) == 24 and {i for i in seen if int(i[1:]) < 60} == first
    for _ in range(4):
        before = held_out(path)
        assert "6 entered, 6 released" in project.cli("dataset", "split", path, "--rotate").text
        assert (held_out(path) - before).isdisjoint(seen)
        seen |= held_out(path)


def test_cases_with_the_same_input_stay_on_one_side(project):
    path = project.jsonl("a.jsonl", [{"id": f"c{i}", "input": i // 2} for i in range(40)])
    project.cli("dataset", "split", path, "--holdout", "0.5")
    assert Counter(Counter(int(i[1:]) // 2 for i in held_out(path)).values()) == {2: 10}


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "a.csv",
            '\ufeffTitle\r\nID;Input;Split\r\n"a";"x\r\ny";\r\n\r\nb;z;old',
            '\ufeffTitle\r\nID;Input;Split;note\r\na;"x\r\ny";dev;\r\n\r\nb;z;old;\r\nc;"n;";;[1]\r\n',
        ),
        (
            "a.jsonl",
            '{"id":"a",  "input":1.50}\r\n\r\n{"id": "b", "input": "\\u00e9"}',
            '{"id":"a",  "input":1.50,  "split": "dev"}\r\n\r\n{"id": "b", "input": "\\u00e9"}\r\n'
            '{"id": "c", "input": "n;", "note": [1]}\r\n',
        ),
        (
            "a.json",
            '{"cases": [\n  {"id": "a", "split": null, "input": 1}\n], "v": 1}',
            '{"cases": [\n  {"id": "a", "split": "dev", "input": 1},\n'
            '  {"id": "c", "input": "n;", "note": [1]}\n], "v": 1}',
        ),
        (
            "a.yaml",
            "cases:\n  - id: a  # one\n    input: &x |\n      # hi\n\n  # two\n"
            "  - {id: b, input: *x}\n\n# end\nv: 1\n",
            "cases:\n  - id: a  # one\n    input: &x |\n      # hi\n\n    split: dev\n  # two\n"
            "  - {id: b, input: *x}\n  - id: c\n    input: n;\n    note:\n    - 1\n\n# end\nv: 1\n",
        ),
    ],
)
def test_an_edit_keeps_the_rest_of_the_file(project, name, before, after):
    edit = Edit({0: {"split": "dev"}}, [{"id": "c", "input": "n;", "note": [1]}])
    assert edited(project.write(name, before.encode()), edit).decode() == after


texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r\0"), min_size=1)


@settings(max_examples=15)
@given(texts.filter(str.strip) | st.sampled_from(["=1+1", "1e3", "no", "_x0041_", "a\n\nb\n"]))
def test_any_text_can_be_added_to_any_format(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("add")
    for suffix in SUFFIXES:
        path = write_cases(folder / f"cases{suffix}", numbered(2))
        add(of_file(str(path), {}), [Case("new", {"q": text}, text)], mask=False)
        case = load(path)[2]
        assert case.input == {"q": text}
        assert canonical(case.expected) in (canonical(text), f" {text}")


def test_add_masks_records_the_origin_and_skips_repeats(project, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "correct-horse-battery")
    path = project.write("cases.csv", "Text,Label\nhello,greet\n")
    project.configure(
        dataset={"path": "cases.csv", "columns": {"input": "Text", "expected": "Label"}}
    )
    incident = ["--input", "=Mail jo@mail.org correct-horse-battery", "--origin", "INC-7"]
    assert "masked in 1 case" in project.cli("dataset", "add", *incident, "--expected", "mail").text
    text = path.read_text()
    assert "\n =Mail [email] [masked],mail," in text and "INC-7, added 20" in text
    assert "Already there" in project.cli("dataset", "add", *incident).text
    assert "Already there" in project.cli("dataset", "add", "--input", "Hello!").text
    assert path.read_text() == text


def test_add_from_a_stored_run_but_never_a_held_out_case(project):
    project.jsonl(
        "cases.jsonl",
        [
            {"id": "a", "input": 1, "expected": "x", "slice": "s"},
            {"id": "b", "input": 2, "split": "holdout"},
        ],
    )
    project.passing("True")
    project.configure()
    run = project.run(repeats=1).id
    assert project.cli("dataset", "add", "new.yaml", "--case", "a", "--keep-answer").code == 0
    (case,) = load(project.root / "new.yaml")
    assert (case.input, case.expected, case.slice) == (1, "yes", "s")
    assert run in case.fields["origin"]
    assert project.cli("dataset", "add", "new.yaml", "--case", "b").code == 2


def test_add_from_a_trace_and_from_the_canarys_queue(project):
    project.cases(1)
    project.configure()
    said = {
        "openinference.span.kind": "AGENT",
        "input.value": "I am jo@mail.org",
        "output.value": "Hi",
    }
    attributes = [{"key": key, "value": {"stringValue": text}} for key, text in said.items()]
    span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "agent", "attributes": attributes}
    span |= {"startTimeUnixNano": "1", "endTimeUnixNano": "2"}
    project.write("t.json", json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}))
    assert project.cli("dataset", "add", "--trace", "t.json", "--tag", "prod").code == 0
    with open_store(database_path(project.root, "main")) as store, store.transaction():
        store.results.add_failures([Case("q", "it broke")], now=0, most=1)
    assert project.cli("dataset", "add", "--queue").code == 0
    cases = {case.input: case for case in load(project.root / "cases.jsonl")}
    assert cases["I am [email]"].fields["origin"].startswith("trace abab")
    assert cases["I am [email]"].tags == ("prod",)
    assert cases["it broke"].id == "q" and not queued_cases(project.root, "main")


def test_additions_at_the_same_time_lose_nothing(project):
    target = of_file(str(project.jsonl("a.jsonl", numbered(1))), {})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: add(target, [Case("", f"new {i}")]), range(8)))
    assert len(load(target.path)) == 9


def test_a_workbook_keeps_its_other_sheets_and_is_not_edited_where_that_would_lose_something(
    project,
):
    path = project.root / "a.xlsx"
    write_workbook(path, Notes=[["Read me"]], Cases=[["input"], ["x"]])
    assert project.cli("dataset", "add", path, "--input", "=1+1").code == 0
    book = openpyxl.load_workbook(path)
    assert (book["Notes"]["A1"].value, book["Cases"]["A3"].data_type) == ("Read me", "s")
    book["Notes"]["A2"] = "=1+1"
    book.save(path)
    content = path.read_bytes()
    assert "holds formulas" in project.cli("dataset", "add", path, "--input", "y").text
    assert path.read_bytes() == content
