import sys

import pytest

from noslip.core.errors import NoslipError
from support.judging import answer, configure, judgements, part, said, scores
from support.model_server import ModelServer

SIMILAR = {"type": "similar", "model": "judge"}


@pytest.fixture
def server():
    vectors = {"yes": [3.0, 0.0], "near": [0.8, 0.6], "opposite": [-1.0, 0.0], "void": [0.0, 0.0]}
    with ModelServer(lambda seen: said(True), embed=lambda t: vectors.get(t, [0, 1])) as running:
        yield running


@pytest.mark.parametrize(
    ("output", "options", "value"),
    [
        ("near", {}, 0.8),
        ("near", {"threshold": 0.8}, 1),
        ("near", {"threshold": 0.81}, 0),
        ("near", {"value": "near"}, 1),
        ("opposite", {}, 0),
        (" ", {}, 0),
        ("void", {"threshold": 0.5, "negate": True}, None),
    ],
)
def test_similarity_through_an_endpoint(project, server, output, options, value):
    configure(project, server, SIMILAR | options, **answer(project, {"output": output}))
    project.run()
    assert scores(project)[0].value == value
    assert all(seen.path.endswith("/embeddings") for seen in server.requests)


def test_the_embedding_models_version_is_in_the_ruler(project, server):
    configure(project, server, SIMILAR, **answer(project, {"output": "near"}))
    project.baseline()
    server.served = "test-2"
    assert "ruler changed" in project.run().reason


@pytest.mark.parametrize(
    ("premise", "shown"),
    [("answer", ("aye", "yes")), ("reference", ("yes", "aye")), ("context", ("A.\n\nB.", "aye"))],
)
def test_entailment_through_an_endpoint(project, server, premise, shown):
    grader = {"type": "entails", "model": "judge", "premise": premise}
    configure(project, server, grader, **answer(project, {"output": "aye"}, context=["A.", "B."]))
    project.run()
    seen = judgements(server)[0]
    assert (part(seen, "premise"), part(seen, "hypothesis"), scores(project)[0].value) == (
        *shown,
        1,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"local": "./gone"}, "neither a folder"),
        ({"local": "empty"}, "has no config.json"),
        ({"local": "damaged"}, 'Cannot load the model "damaged"'),
        ({"local": "empty", "model": "judge"}, "not both"),
    ],
)
def test_a_local_model_that_cannot_run_is_bad_config(project, server, options, message):
    pytest.importorskip("tokenizers")
    project.write("empty/README", "")
    for name in ("config.json", "tokenizer.json", "model.onnx"):
        project.write(f"damaged/{name}", "{}")
    configure(project, server, {"type": "similar"} | options, **answer(project, {"output": "a"}))
    with pytest.raises(NoslipError, match=message):
        project.run()


def test_a_missing_extra_names_its_install_command(project, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    configure(project, server, {"type": "entails"}, **answer(project, {"output": "a"}))
    done = project.cli("check")
    assert done.code == 2 and "pip install huggingface-hub onnxruntime" in done.text
