import pytest

from noslip.core.json_path import ABSENT, follow, parse_path

DATA = {"items": [{"id": "a"}, {"id": "b"}], "codes": {"404": "gone"}}


@pytest.mark.parametrize(
    ("path", "strict", "dotted"),
    [
        ("items[-1].id", "b", "b"),
        ("items[*].id", ["a", "b"], ["a", "b"]),
        ("codes.404", "gone", "gone"),
        ("items.0.id", ABSENT, "a"),
        ("codes[404]", ABSENT, "gone"),
        ("items.2", ABSENT, ABSENT),
    ],
)
def test_a_number_is_an_index_or_a_key(path, strict, dotted):
    assert follow(DATA, parse_path(path)) == strict
    assert follow(DATA, parse_path(path), dotted_indexes=True) == dotted
