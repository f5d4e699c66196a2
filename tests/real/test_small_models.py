"""Real embedding, NLI and chat models, as graders."""

import json
from pathlib import Path

import pytest

from support.judging import JUDGE, scores

pytestmark = pytest.mark.real

REFERENCE = "The flight leaves at nine in the morning."
ANSWERS = [
    "Your plane departs at 9 am.",
    "The flight does not leave at nine in the morning.",
    "Bananas are rich in potassium.",
    "Bags are weighed at the desk, and pets travel in the hold. " * 30 + REFERENCE,
]


def graded(project, graders, answers=ANSWERS, top=None, **case):
    cases = [{"id": n, "input": "When?", "expected": REFERENCE} | case for n in range(len(answers))]
    project.jsonl("cases.jsonl", cases)
    project.jsonl("answers.jsonl", [{"id": n, "output": text} for n, text in enumerate(answers)])
    project.configure(top, agent={"recorded": "answers.jsonl"}, graders=graders)
    result = project.run()
    assert result.exit_code == 0, result.reason
    return [[score.value for score in scores(project, name)] for name in graders]


def test_embeddings_agree_between_safetensors_and_onnx(project):
    onnx = {"type": "similar", "local": "Xenova/all-MiniLM-L6-v2"}
    by_numpy, by_onnx = graded(project, {"numpy": {"type": "similar"}, "onnx": onnx})
    paraphrase, negation, unrelated, _ = by_numpy
    assert by_numpy == pytest.approx(by_onnx, abs=2e-3)
    assert unrelated < 0.2 and paraphrase > 0.6
    assert negation > paraphrase  # which is why similarity is no test of correctness


def test_nli_tells_a_paraphrase_from_a_negation(project):
    [(paraphrase, negation, unrelated, _)] = graded(project, {"nli": {"type": "entails"}})
    assert paraphrase > 0.7 and max(negation, unrelated) < 0.1


def test_nli_finds_the_sentence_that_the_context_does_not_back(project):
    context = ["Each passenger may bring one bag for free.", "Dogs are not allowed on board."]
    answers = ["One bag is free. You cannot bring a dog.", "One bag is free. Dogs are welcome."]
    grader = {"type": "entails", "premise": "context", "threshold": 0.5}
    assert graded(project, {"good": grader}, answers, context=context) == [[1, 0]]
    assert "Dogs are welcome." in scores(project)[1].reason


def test_a_model_runs_from_a_folder_and_its_weights_are_the_ruler(project):
    from huggingface_hub import hf_hub_download

    def copy(name, to):
        found = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", name))
        project.write(f"mini/{to}", found.read_bytes())

    for name in ("config.json", "tokenizer.json"):
        copy(name, name)
    copy("onnx/model_quantized.onnx", "model.onnx")
    grader = {"type": "similar", "local": "mini", "threshold": 0.6}
    assert graded(project, {"good": grader}, ANSWERS[:3]) == [[1, 1, 0]]
    assert project.cli("promote").code == 0
    copy("onnx/model.onnx", "model.onnx")
    assert "ruler changed" in project.run().reason


def test_embeddings_from_a_real_server(project, llama_server):
    top = {"models": {"smol": {"provider": "openai", "model": "smol", "base_url": llama_server}}}
    grader = {"type": "similar", "model": "smol"}
    [(same, unrelated)] = graded(project, {"good": grader}, [REFERENCE, ANSWERS[2]], top)
    assert same == pytest.approx(1, abs=1e-3) and unrelated < same


def test_calibration_rejects_a_model_that_cannot_judge(project, llama_server):
    params = {"temperature": 0, "max_tokens": 96}
    model = {"provider": "openai", "model": "smol", "base_url": llama_server, "params": params}
    top = {"models": {"judge": model}}
    sums = [
        {"input": f"What is {n} + {n}?", "expected": str(2 * n), "output": str(2 * n + n % 2 * 3)}
        | {"human": "fail" if n % 2 else "pass"}
        for n in range(2, 14)
    ]
    project.jsonl("sums.jsonl", sums)
    project.configure(
        top,
        dataset="sums.jsonl",
        agent={"recorded": "sums.jsonl"},
        graders={"good": JUDGE | {"calibration": {"cases": "sums.jsonl"}}},
    )
    done = project.cli("calibrate", "-o", "out.json")
    found = json.loads((project.root / "out.json").read_text())
    assert (done.code, found["verdict"]) == (1, "rejected")
    assert found["unreadable"] < 6 and found["kappa"] < 0.6  # it answers, and it answers badly
    result = project.run()
    assert result.exit_code == 3 and "calibration rejected" in result.reason
