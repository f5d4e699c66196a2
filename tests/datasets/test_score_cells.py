import pytest

from noslip.datasets.score_cells import read_score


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
