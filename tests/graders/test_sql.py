"""SQL answers are run, read-only and under a time limit, and compared by their rows."""

import sqlite3
from contextlib import closing

import pytest

from noslip import NoslipError
from support.graded import grade_fixture  # noqa: F401

SCRIPT = """
CREATE TABLE staff (name TEXT, team TEXT, pay REAL);
INSERT INTO staff VALUES ('ann', 'x', 0.1), ('bob', 'x', 0.2), ('cy', 'y', 0.3), ('di', NULL, 0.3);
"""
NAMES = "SELECT name FROM staff"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"


def execute(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.fixture(params=["shop #1.db", "shop.sql"])
def options(request, project):
    if request.param.endswith(".sql"):
        project.write(request.param, SCRIPT)
    else:
        execute(project.root / request.param, SCRIPT)
    return {"type": "sql-equivalent", "database": request.param}


@pytest.mark.parametrize(
    ("answer", "reference", "fault"),
    [
        (f"Try:\n```sql\n{NAMES} ORDER BY 1 DESC;\n```", NAMES, None),
        (f"{NAMES} ORDER BY 1 DESC", f"{NAMES} order\nby name", "another order"),
        (f"{NAMES} ORDER BY 1 DESC", f"SELECT * FROM ({NAMES} ORDER BY name)", None),
        (f"{NAMES} ORDER BY 1 DESC", f"{NAMES} WHERE name != 'ORDER BY' -- order by", None),
        (f"{NAMES} ORDER BY pay, 1 DESC", f"{NAMES} ORDER BY pay -- tied\nLIMIT 9;", None),
        (f"{NAMES} ORDER BY pay DESC", f"{NAMES} ORDER BY pay", "another order"),
        ("SELECT DISTINCT team FROM staff", "SELECT team FROM staff", "returns 3 rows, not 4"),
        ("SELECT 0.3, 2.0", "SELECT sum(pay), count(*) FROM staff WHERE team = 'x'", None),
        ("SELECT * FROM staff", NAMES, "3 columns, not 1"),
        ("SELECT team FROM staff", NAMES, "differs in 4 of 4 rows, first in column 1"),
        ("SELECT value FROM json_each('[1]')", "SELECT 1", None),
        ("SELECT nam FROM staff", NAMES, "no such column: nam"),
        ("-- nothing", f"{NAMES} WHERE 0", "not a query"),
        (ENDLESS.format("i"), NAMES, "more than the reference's 4 rows"),
        ("SELECT zeroblob(900000000) || 'x'", NAMES, "too big"),
    ],
)
def test_rows_decide(grade, options, answer, reference, fault):
    score = grade(options, answer, reference)
    assert score.value == (fault is None) and (fault or "the same") in score.reason


@pytest.mark.parametrize(
    "answer",
    [
        "DELETE FROM staff RETURNING name",
        f"{NAMES}; DROP TABLE staff",
        "PRAGMA query_only = OFF",
        "ATTACH '{root}/new.db' AS other",
        "VACUUM INTO '{root}/new.db'",
    ],
)
def test_an_answer_can_change_nothing(grade, options, project, answer):
    before = {path: path.read_bytes() for path in project.root.iterdir()}
    assert grade(options, answer.format(root=project.root), NAMES).value == 0
    assert {path: path.read_bytes() for path in project.root.iterdir()} == before


def test_an_endless_query_ends_with_its_limit(grade, options):
    options, endless = options | {"timeout": 0.2}, ENDLESS.format("count(*)")
    for score in (
        grade(options, endless, NAMES),
        grade(options | {"negate": True}, endless, NAMES),
    ):
        assert not score.value and "ran past its limit of 0.2 s" in score.reason
    score = grade(options, NAMES, endless)
    assert (score.status, score.reason[:28]) == ("unmeasured", "the reference query ran past")


def test_a_broken_reference_is_not_the_agents_fault(grade, options):
    assert grade(options, NAMES, "SELECT * FROM gone").status == "unmeasured"


def test_the_data_is_in_the_ruler(grade, options, project):
    before, path = grade.ruler(options), project.root / options["database"]
    assert grade.ruler(options | {"timeout": 9}) == before
    if path.suffix == ".sql":
        path.write_text(f"{SCRIPT} DELETE FROM staff;")
    else:
        execute(path, "DELETE FROM staff")
    assert grade.ruler(options) != before and grade.build(options).check.files == [path]


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.db", None, "Cannot read"),
        ("a.db", "version https://git-lfs" * 9, "not a database"),
        ("a.sql", "", "has no tables"),
        ("a.sql", "CREATE TABLES x;", "syntax error"),
    ],
)
def test_a_bad_database_is_refused(grade, project, name, content, complaint):
    if content is not None:
        project.write(name, content)
    with pytest.raises(NoslipError, match=complaint):
        grade.build({"type": "sql-equivalent", "database": name})
