import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def output_of(script, *arguments):
    command = [sys.executable, EXAMPLES / script, *arguments]
    return " ".join(subprocess.check_output(command, text=True).split())


def headline(report):
    return report.partition("FAIL")[2][:80]


def test_the_demo_passes_a_harmless_change_and_names_the_broken_slice():
    harmless, harmful = output_of("booking/demo.py").split("=== 3.")
    assert "PASS" in harmless and "refund" in headline(harmful)


@pytest.mark.slow
def test_a_real_classifier_is_gated_on_all_of_clinc150(public_data):
    unchanged, retrained = output_of("intents/gate.py", public_data / "golden").split("Retraining")
    assert "PASS" in unchanged and "5,500 cases" in unchanged
    assert "banking" in headline(retrained) and retrained.endswith("exit 1")
