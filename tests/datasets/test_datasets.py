"""Files of cases, as people save them."""

import json
import sys
import zipfile
from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from noslip.config.project import DatasetOptions
from noslip.core.errors import NoslipError
from noslip.core.records import Case
from noslip.datasets import limits
from noslip.datasets.dataset import dataset_from_rows, load_dataset
from support.case_files import SUFFIXES, load, ruler, write_cases, write_workbook

CASES = [
    Case("a", "Hello, world; hi", "007", "x"),
    Case("b", 'Say "NA"\non two lines', {"n": [1]}, "y"),
    Case("c", "null", "NA"),
]
CSV = (
    'id,input,expected,slice\na,"Hello, world; hi",007,x\n'
    'b,"Say ""NA""\non two lines","{""n"": [1]}",y\nc,null,NA,\n'
)
SEMICOLONS = (
    'id;input;expected;slice\na;"Hello, world; hi";007;x\n'
    'b;"Say ""NA""\non two lines";"{""n"": [1]}";y\nc;null;NA;\n'
)
ROWS = [{"id": c.id, "input": c.input, "expected": c.expected, "slice": c.slice} for c in CASES]
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
YAML = """\
cases:
  - {id: a, input: "Hello, world; hi", expected: 007, slice: x}
  - id: b
    input: |-
      Say "NA"
      on two lines
    expected: {n: [1]}
    slice: y
  - {id: c, input: "null", expected: NA}
"""
SAVED = {
    "clean.csv": CSV,
    "excel.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons.csv": SEMICOLONS,
    "hint.csv": "sep=;\n" + SEMICOLONS,
    "headers.csv": CSV.replace("id,input,expected,slice", " ID ,Input\xa0,EXPECTED,slice"),
    "titled.csv": "Golden set, v3,,\nExported today\n\n" + CSV,
    "titled-semicolons.csv": "Golden set, v3, draft, for review, by Friday\n" + SEMICOLONS,
    "gaps.csv": CSV.replace("x\nb", "x\n,,,\n\n \nb") + ",,,\n",
    "joined.csv": CSV.replace("x\nb", "x\nid,input,expected,slice\nb"),
    "pandas.csv": ","
    + CSV.replace("\na,", "\n0,a,").replace("\nb,", "\n1,b,").replace("\nc,", "\n2,c,"),
    "typed.csv": CSV.replace("id,input,expected,slice\na,", "id, input, expected, slice\na, "),
    "UPPER.CSV": CSV,
    "pasted.csv": f"```csv\n{CSV}```\n",
    "lines.jsonl": "\ufeff" + JSONL.replace("}\n", "}\r\n\r\n"),
    "lines.json": JSONL,
    "array.jsonl": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 3, "cases": ROWS}),
    "nan.jsonl": JSONL.replace('"slice": null', '"slice": NaN'),
    "cases.yml": YAML.replace("\n", "\r\n"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_same_cases(tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name].encode())
    assert list(load(tmp_path / name)) == CASES


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "input\nfine\nhello, world\n", 'line 3: "world" stands in column 2'),
        ("a.csv", 'id,input\na,"open\nb,two\n', "line 2: a cell that starts with a quote"),
        ("a.csv", "input,Input\na,b\n", 'line 1: two columns are named "input"'),
        ("a.csv", "id,question\na,b\n", 'line 2: the case has no "input", only "id", "question"'),
        ("a.csv", "q,a\nx,y\ninput,z\n", 'line 2: the case has no "input"'),
        ("a.csv", "id,input\na,x\n\na,y\n", 'line 4: the id "a" is already used on line 2'),
        ("a.csv", "input,slice\nx,1\nx,2\n", "is already used on line 2"),
        ("a.csv", "id,input\n", "holds no cases"),
        ("a.csv", "```\ninput\nx\n```\nAnything else?\n", "line 5: this stands after the ```"),
        ("a.csv", "id,input\na,caf\xe9\n".encode("cp1252"), "is not UTF-8"),
        ("a.csv", "id,input\na,b\n".encode("utf-16-le"), "is not UTF-8"),
        ("a.jsonl", '{"input": 1}\n{"input": 2,}\n', "line 2: this is not valid JSON"),
        ("a.jsonl", '{"input": 1}\n[1]\n', "line 2: a case must be a mapping"),
        ("a.jsonl", '{"input": 1, "Input": 2}\n', "name the same field"),
        ("a.json", '[\n{"input": 1},\n{"input": 2}\n{"input": 3}]', "line 4: this is not valid"),
        ("a.json", '[\n{"input": 1},\n\n{"id": 2}]', 'line 4: the case has no "input"'),
        ("a.yaml", "- input: a\n- input: b\n  input: c\n", 'line 3: "input" is already set'),
        ("a.yaml", "- input: !!binary aGk=\n", "line 1: cannot read this value"),
        ("a.xlsx", "id,input\n", "is not an Excel workbook"),
        ("a.txt", "", "must end in one of"),
    ],
)
def test_an_ambiguous_file_names_the_place_and_the_cause(project, name, content, message):
    path = project.write(name, content if isinstance(content, bytes) else content.encode())
    with pytest.raises(NoslipError) as refusal:
        load(path)
    assert name in str(refusal.value)
    assert message in str(refusal.value)


def test_rows_without_an_id_that_share_an_input_count_once_for_each_content(project):
    assert len(load(project.write("a.csv", "input,expected\nx,1\ny,2\nx,1\n"))) == 2
    one, other = (project.write(f"{n}.csv", f"input,expected\nx,{n}\nx,{3 - n}\n") for n in (1, 2))
    assert len(ruler(one)) == 2 and ruler(one) == ruler(other)


def test_a_very_long_cell_is_read_whole(project):
    assert load(project.write("a.csv", "id,input\na," + "x" * 500_000))[0].input == "x" * 500_000


def test_a_glob_joins_formats_and_names_both_places_of_a_clash(project):
    project.write("evals/a.csv", "id,input\na,1\n")
    project.write("evals/~$open.xlsx", "a lock file")
    project.jsonl("evals/more/b.jsonl", [{"id": "b", "input": 2}])
    assert load_dataset("evals/**/*.*", project.root).ids == ["a", "b"]
    project.write("evals/z.yaml", "- {id: a, input: 3}")
    with pytest.raises(NoslipError, match=r"z.yaml, line 1: .* line 2 of .*a.csv"):
        load_dataset("evals", project.root)
    with pytest.raises(NoslipError, match="No file of cases matches"):
        load_dataset("evals/*.tsv", project.root)


def test_mapped_columns_find_the_header_under_a_title(project):
    project.write("a.csv", "Owner:,Support\nText,Label\nhi,greet\n")
    options = DatasetOptions(path="a.csv", columns={"input": "text", "expected": "label"})
    (case,) = load_dataset(options, project.root)
    assert (case.input, case.expected) == ("hi", "greet")


def test_a_workbook_reads_as_it_shows(tmp_path):
    grid = [["Golden set"], [], ["ID", "Input", "Expected", "Slice"], [7, 2.0, True, "x"]]
    grid += [["b", 0.1 + 0.2, datetime(2024, 1, 2)], ["c", "a_x000D_\nb", "=1+1", "y"]]
    book = write_workbook(tmp_path / "a.xlsx", Notes=[["Read me"]], Cases=grid)
    book["Cases"]["A4"].number_format = "000"
    book["Cases"].merge_cells("D4:D5")
    book.save(tmp_path / "a.xlsx")
    assert list(load(tmp_path / "a.xlsx")) == [
        Case("007", "2", "true", "x"),
        Case("b", "0.3", "2024-01-02", "x"),
        Case("c", "a\nb", "=1+1", "y"),
    ]


@pytest.mark.parametrize(
    ("cell", "message"), [("=1+1", "never calculated"), ("#N/A", "error #N/A")]
)
def test_a_cell_without_a_value_is_refused(tmp_path, cell, message):
    book = write_workbook(tmp_path / "a.xlsx", Cases=[["input", "expected"], ["x", "y"]])
    book["Cases"]["B2"] = cell
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(NoslipError, match=f"row 2: cell B2 .*{message}"):
        load(tmp_path / "a.xlsx")


def test_a_workbook_with_two_tables_asks_which(tmp_path):
    write_workbook(tmp_path / "a.xlsx", Old=[["input"], ["x"]], New=[["input"], ["y"]])
    with pytest.raises(NoslipError, match=r'several sheets.*"a.xlsx#Old"'):
        load(tmp_path / "a.xlsx")
    dataset = load(tmp_path / "a.xlsx#new")
    assert (dataset[0].input, dataset.files) == ("y", [tmp_path / "a.xlsx"])


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    write_workbook(tmp_path / "a.xlsx", Cases=[["input"], ["x"]])
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(NoslipError, match="pip install openpyxl"):
        load(tmp_path / "a.xlsx")


DEEP = "[" * 101 + "]" * 101
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", f'{{"input": {DEEP}}}'),
        ("a.jsonl", '{"input": 1}\n{"input": ' + "[" * 100_000),
        ("a.json", "[" * 100_000),
        ("a.csv", f"input\n{DEEP}"),
        ("a.csv", "input\n" + "[" * 100_000),
        ("a.yaml", f"- input: {DEEP}"),
        ("a.yaml", BOMB),
        ("a.yaml", "- &a {input: *a}"),
        ("a.yaml", f"- input: [&a {'x' * 100_000}{', *a' * 200}]"),
    ],
    ids=range(9),
)
def test_nesting_and_aliases_are_limited(project, name, content):
    with pytest.raises(NoslipError, match="limit"):
        load(project.write(name, content.encode()))


@pytest.mark.parametrize(
    "shape", ['a.jsonl {"input": "%s"}', 'a.json [{"input": "%s"}]', "a.csv input\n%s"]
)
def test_a_case_is_limited(project, shape):
    name, content = shape.split(" ", 1)
    with pytest.raises(NoslipError, match="limit of 16 MiB"):
        load(project.write(name, (content % ("x" * (limits.MAX_CASE_CHARACTERS + 1))).encode()))


def test_what_a_workbook_unpacks_to_is_limited(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("xl/sharedStrings.xml", "x")
        archive.infolist()[0].file_size = limits.MAX_WHOLE_BYTES + 1
    with pytest.raises(NoslipError, match="unpacks to over the limit"):
        load(tmp_path / "a.xlsx")


characters = st.characters(exclude_categories=["Cs", "Cc", "Cn"], include_characters='\n\t",;|')
tricky = st.sampled_from(["007", "NA", "null", "1e3", "[1]", "{a}", "=1", "no", " x ", "input"])
texts = tricky | st.text(characters, min_size=1).filter(str.strip)
numbers = st.integers(-(10**9), 10**9) | st.floats(-1e300, 1e300)
scalars = texts | numbers | st.booleans()
values = scalars | st.lists(scalars, max_size=3) | st.dictionaries(texts, scalars, max_size=3)
cases = st.fixed_dictionaries(
    {"input": values}, optional={"expected": values, "slice": texts, "note": values}
)


def test_numbers_and_truth_values_hash_alike_as_each_program_writes_them(project):
    values = [2.0, 0.1 + 0.2, 1e-7, 1e22, -0.0, True, 1916019183000419.2]
    rows = [{"input": value, "expected": value} for value in values]
    wanted = ruler(write_cases(project.root / "a.json", rows))
    write_workbook(
        project.root / "a.xlsx", Cases=[["input", "expected"], *([v, v] for v in values)]
    )
    assert ruler(project.root / "a.xlsx") == wanted
    # As Python writes them, and as Excel does.
    for cells in (values, ["2", "0.3", "1E-07", "1E+22", "0", "TRUE", "1916019183000419"]):
        text = "input,expected\n" + "".join(f"{cell},{cell}\n" for cell in cells)
        assert ruler(project.write("a.csv", text)) == wanted
    assert len(load(project.write("a.csv", "input\n1.1\n1.10\n01.1\n1\n1.00\n"))) == 5


def test_gathered_columns_hash_alike_in_any_format(tmp_path):
    hashes = set()
    for suffix in SUFFIXES:
        path = write_cases(tmp_path / f"a{suffix}", [{"id": 7, "q": "Book", "nights": 2.0}])
        options = DatasetOptions(path=path.name, columns={"input": ["q", "nights"]})
        hashes.update(load_dataset(options, tmp_path).hashes)
    assert len(hashes) == 1


def test_hashes_stay_as_committed_baselines_hold_them(project):
    rows = [
        {"input": "Hello"},
        {"input": {"n": 2.5, "to": [1]}, "expected": True, "note": "é", "slice": "s"},
        {"id": "g", "input": 4, "graders": {"ok": {"type": "is-json"}}},
    ]
    assert ruler(project.jsonl("a.jsonl", rows)) == {
        "c25bf945aaff": "e6b522aa9f933eb7",
        "f7a04b6927b1": "c020c95baafb308d",
        "g": "a9377f432ddc167d",
    }


@settings(max_examples=25)
@given(st.lists(cases, min_size=1, max_size=5), st.booleans(), st.randoms())
def test_any_format_and_any_order_give_the_same_ruler(tmp_path_factory, rows, ids, random):
    folder = tmp_path_factory.mktemp("formats")
    for number, row in enumerate(rows):
        row |= {"id": f"c{number}"} if ids else {"input": [number, row["input"]]}
    rulers = []
    for suffix in SUFFIXES:
        shuffled = [dict(random.sample(list(row.items()), len(row))) for row in rows]
        random.shuffle(shuffled)
        rulers.append(ruler(write_cases(folder / f"cases{suffix}", shuffled)))
    assert len(rulers[0]) == len(rows)
    assert rulers == [rulers[0]] * len(SUFFIXES)


pieces = st.sampled_from(
    [
        *'{}[]:,;"\n\r\t -#&*!|\\\0',
        *("input", '"input"', "id", "cases", "graders", "tags", "1", "NaN", "1e999", "\\ud800"),
        *("<<: ", "&a ", "*a", "!!int ", "!!bool ", "- input: ", '{"input": ', "sep=", "\ufeff"),
    ]
)


@settings(max_examples=150)
@given(st.lists(pieces).map("".join).map(str.encode) | st.binary())
def test_any_content_gives_cases_or_a_clear_error(tmp_path_factory, content):
    for suffix in SUFFIXES:
        path = tmp_path_factory.getbasetemp() / f"fuzz{suffix}"
        path.write_bytes(content)
        with suppress(NoslipError):
            assert all(case.id for case in load(path))


def test_public_datasets_load(public_data):
    sizes = {"golden/clinc150_test.csv": 5500, "golden/*.csv": 8600}
    sizes |= {"peers/openai_evals/born_first.jsonl": 114, "peers/openai_evals/first-*": 100}
    assert {name: len(load_dataset(name, public_data)) for name in sizes} == sizes
    for folder, column in (("bfcl", "question"), ("bfcl/possible_answer", "ground_truth")):
        options = DatasetOptions(path=f"traces/{folder}/*.json", columns={"input": column})
        assert len(load_dataset(options, public_data)) == 400


def test_rows_in_memory_have_the_ids_and_hashes_of_a_file(tmp_path):
    rows = [
        {"id": "a", "Input": "Hi", "expected": 1.50, "tags": "x, y", "tone": {"calm": True}},
        {"input": "same", "expected": "one"},
        {"input": "same", "expected": "other", "split": "Held out"},
        {"input": "same", "expected": "one"},
    ]
    given, read = dataset_from_rows(rows, "here"), load(write_cases(tmp_path / "c.jsonl", rows))
    assert len(given) == 3
    assert (list(given), given.hashes) == (list(read), read.hashes)


def test_a_case_in_memory_keeps_its_fields():
    case = Case("a", "Hi", "Hello", "s", ("t",), "holdout", {"g": {"type": "equals"}}, {"n": 1})
    assert list(dataset_from_rows([case], "here")) == [case]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"input": "a"}, {"question": "b"}], 'here, case 2: the case has no "input"'),
        (["text"], "here, case 1: a case must be a mapping"),
        ([Case("a", 1), Case("a", 2)], 'here, case 2: the id "a" is already used on case 1'),
        ([], "here: the dataset holds no cases"),
    ],
)
def test_an_error_in_rows_in_memory_names_the_case(rows, message):
    with pytest.raises(NoslipError, match=message):
        dataset_from_rows(rows, "here")
