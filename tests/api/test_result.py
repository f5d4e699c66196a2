"""`noslip.Result` and `noslip.load`."""

import copy
import csv
import json
import pickle
import shutil
import tempfile
from contextlib import chdir

import pytest

import noslip

FORMATS = ["json", "jsonl", "html", "xml", "md", "csv"]


def test_samples_carry_their_case_output_and_scores(floored):
    result = floored.run()
    assert len(list(result.samples())) == len(list(result.samples("main"))) == 80
    first, second = result.samples(case="c1")
    assert (first.suite, first.case, first.slice, second.repeat) == ("main", "c1", "s1", 1)
    assert (first.input, first.expected, first.output.value) == (1, "yes", "no")
    assert first.scores["correct"].value == 0
    with pytest.raises(noslip.NoslipError, match='Did you mean "main"'):
        list(result.samples("mian"))
    with pytest.raises(noslip.NoslipError, match='no sample of a case "c40"'):
        list(result.samples(case="c40"))


def test_rows_are_flat_and_agree_with_the_csv_report(floored, tmp_path_factory):
    rows = floored.cases(40, slices=2)
    floored.jsonl("cases.jsonl", [rows[0] | {"expected": {"a": [1]}}, *rows[1:]])
    result = floored.run()
    rows = result.rows()
    assert all(isinstance(v, str | int | float | None) for row in rows for v in row.values())
    assert len({tuple(row) for row in rows}) == 1
    assert (
        sum(row["score.correct"] for row in rows) / 80 == result.suites[0].metrics["correct"].mean
    )
    with result.write(tmp_path_factory.mktemp("out") / "r.csv").open(encoding="utf-8-sig") as file:
        for row, line in zip(rows, csv.DictReader(file), strict=True):
            for name in ("case", "repeat", "input", "expected", "answer", "score.correct"):
                assert str(row[name]) == line[name]


def test_pandas_takes_rows_and_samples(floored):
    import pandas

    result = floored.run()
    means = pandas.DataFrame(result.rows()).groupby("slice")["score.correct"].mean()
    assert means.to_dict() == {"s0": 0.9, "s1": 0.9}
    assert {"suite", "case", "output", "scores"} <= set(pandas.DataFrame(result.samples()).columns)


def test_held_out_content_stays_hidden_even_from_an_earlier_result(floored):
    rows = [
        *floored.cases(40),
        {"id": "h", "input": 987654321, "expected": "SECRET", "k": "SECRET"},
    ]
    floored.jsonl("cases.jsonl", rows)
    earlier = floored.run()
    assert "SECRET" in repr(earlier.rows())
    floored.jsonl("cases.jsonl", [*rows[:-1], rows[-1] | {"split": "holdout"}])
    for result in (floored.run(), earlier):
        hidden = list(result.samples(case="h"))
        assert [(s.held_out, s.scores["correct"].value) for s in hidden] == [(True, 0)] * 2
        shown = repr([hidden, result.rows(case="h")])
        assert "SECRET" not in shown and "987654321" not in shown and "yes" not in shown


@pytest.mark.parametrize("extension", FORMATS)
def test_write_gives_the_commands_file_from_any_folder(floored, tmp_path_factory, extension):
    with chdir(floored.root):
        result = noslip.run(seed=0)
    floored.cli("report", "-o", f"theirs.{extension}")
    with chdir(elsewhere := tmp_path_factory.mktemp("elsewhere")):
        ours = result.write(f"ours.{extension}").read_bytes()
    assert ours == (floored.root / f"theirs.{extension}").read_bytes()
    assert [path.name for path in elsewhere.iterdir()] == [f"ours.{extension}"]


@pytest.mark.parametrize("name", ["noslip.yaml", "cases.jsonl", "baselines/main.json", "link.json"])
def test_write_spares_the_projects_files(floored, tmp_path_factory, name):
    floored.baseline()
    (floored.root / "link.json").symlink_to("cases.jsonl")
    before, ran = (floored.root / name).read_bytes(), floored.run()
    with chdir(tmp_path_factory.mktemp("elsewhere")):
        for result in (ran, noslip.load(config=floored.config), noslip.load(ran.write("r.jsonl"))):
            with pytest.raises(noslip.NoslipError, match="part of the project"):
                result.write(floored.root / name)
    assert (floored.root / name).read_bytes() == before


def test_load_finds_a_run_by_id_latest_or_file(floored):
    first, second = floored.run(), floored.run(seed=1)
    with chdir(floored.root):
        found = [noslip.load(first.id[-6:]), noslip.load(first.write("first.jsonl"))]
        assert noslip.load() == noslip.load("latest", config=floored.root) == second
    for result in found:
        assert result == first and result.rows() == first.rows()
        assert isinstance(result, noslip.Result)


def test_a_run_from_a_file_writes_nowhere_and_outlives_the_file(
    floored, tmp_path_factory, monkeypatch
):
    here, temporary = tmp_path_factory.mktemp("here"), tmp_path_factory.mktemp("temporary")
    file = floored.run().write(here / "run.jsonl")
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    with chdir(here):
        result = noslip.load("run.jsonl")
        file.unlink()
        assert len(result.rows()) == 80
    assert [*here.iterdir(), *temporary.iterdir()] == []


def test_without_samples_only_summaries_can_be_written(floored):
    result = floored.run()
    summary = noslip.load(result.write(floored.root / "r.json"))
    assert (
        summary.to_dict() == result.to_dict() == json.loads((floored.root / "r.json").read_text())
    )
    shutil.rmtree(floored.root / ".noslip")
    for bare, why in [(summary, "only a summary"), (result, "no longer in")]:
        assert bare.write(floored.root / "r.md").read_text() and bare.write(floored.root / "r.xml")
        with pytest.raises(noslip.NoslipError, match=why):
            bare.rows()
        for extension in ("html", "csv", "jsonl"):
            with pytest.raises(noslip.NoslipError, match=why):
                bare.write(floored.root / f"r.{extension}")
    assert not (floored.root / ".noslip").exists()


def test_a_pruned_run_says_so(floored):
    pruned, latest = floored.run(), floored.run()
    assert [run.id for run in noslip.prune(floored.config, keep_days=0).removed] == [pruned.id]
    assert len(latest.rows()) == 80
    with pytest.raises(noslip.NoslipError, match="no longer in"):
        pruned.rows()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"verdict": 1}', "not the summary of a run"),
        ("a.jsonl", "{}\n", "not a run"),
        ("a.html", "", "only .jsonl and .json"),
        ("absent.json", None, "Cannot read"),
        ("latest", None, "No run is stored"),
    ],
)
def test_load_says_what_is_wrong(project, name, content, message):
    if content is not None:
        project.write(name, content)
    with chdir(project.root), pytest.raises(noslip.NoslipError, match=message):
        noslip.load(name)


def test_copies_keep_their_samples(floored):
    ran = floored.run()
    for result in (ran, noslip.load(ran.write(floored.root / "r.jsonl"))):
        for twin in (pickle.loads(pickle.dumps(result)), copy.copy(result), copy.deepcopy(result)):
            assert twin == ran and twin.rows() == ran.rows()


def test_a_result_shows_itself_only_when_asked(floored, capfd):
    result = floored.run()
    assert capfd.readouterr() == ("", "")
    assert repr(result).startswith(f"<Result pass, run {result.id}, 80 samples: ")
    assert len(repr(result)) < 150 and "correct" in result._repr_html_()
    result.print()
    assert capfd.readouterr().out == floored.cli("report").out
