import pytest

from noslip.comparison.locator import Locator
from noslip.comparison.readers import read_results
from noslip.datasets.row import read_score


@pytest.mark.parametrize(
    ("cell", "plain", "formatted"),
    [
        *[(cell, 1, 1) for cell in (1, 1.0, True, " 1 ", "PASS", "Yes.", "\uff11")],
        *[(cell, 0, 0) for cell in (0, False, "0.0", "failed")],
        *[(cell, None, None) for cell in (None, "", "NaN", "#N/A", "-", float("nan"))],
        ("80 %", "80 %", 0.8),
        ("0,5", "0,5", 0.5),
        ("12,5%", "12,5%", 0.125),
        ("1,234", "1,234", "1,234"),
        ("yes%", "yes%", "yes%"),
        ("1e999", "1e999", "1e999"),
        ("Very  Good", "very good", "very good"),
    ],
)
def test_a_cell_is_a_number_missing_or_text(cell, plain, formatted):
    assert read_score(cell) == plain
    assert read_score(cell, formatted=True) == formatted


def test_a_tables_latency_may_have_a_decimal_comma_like_its_score(project):
    (suite,) = read_results(
        Locator(project.write("scores.csv", "case;score;latency\na;0,75;1,5\n"))
    )
    (sample,) = suite.samples["a"]
    assert (sample.scores["score"].value, sample.usage) == (0.75, {"latency": 1.5})
