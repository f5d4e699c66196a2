"""BERT and RoBERTa in numpy, for models that have no ONNX file, such as fine-tuned ones."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from scipy.special import ndtr, softmax

from noslip.core.errors import NoslipError
from noslip.stats.basics import Floats, Indices

ARCHITECTURES = ("bert", "roberta", "xlm-roberta")


def _read_tensors(path: Path) -> dict[str, Floats]:
    with safe_open(path, framework="numpy") as file:
        tensors = {
            name.removeprefix("roberta.").removeprefix("bert."): file.get_tensor(name).astype("f4")
            for name in file.keys()  # noqa: SIM118 (not a dict)
            if file.get_slice(name).get_dtype() in ("F32", "F16")
        }
    if "embeddings.word_embeddings.weight" not in tensors:
        raise NoslipError(f"{path.name} holds no float32 or float16 weights. Export it to ONNX.")
    return tensors


class Bert:
    def __init__(self, path: Path, config: dict[str, Any]) -> None:
        if (
            config.get("model_type") not in ARCHITECTURES
            or config.get("hidden_act", "gelu") != "gelu"
            or config.get("position_embedding_type", "absolute") != "absolute"
        ):
            raise NoslipError(
                f"safetensors are read for {', '.join(ARCHITECTURES)} only, and this is "
                f"{config.get('model_type')}. Export it to ONNX, as model.onnx."
            )
        self._weights, self._config = _read_tensors(path), config

    def __call__(self, tokens: Indices, segments: Indices) -> Floats:
        """A classifier's logits, or else a vector for each token."""
        config, weights = self._config, self._weights
        first = 0 if config["model_type"] == "bert" else config["pad_token_id"] + 1
        kinds = weights["embeddings.token_type_embeddings.weight"]
        x = weights["embeddings.word_embeddings.weight"][tokens]
        x += weights["embeddings.position_embeddings.weight"][first : first + len(tokens)]
        x = self._layer_norm("embeddings", x + kinds[np.minimum(segments, len(kinds) - 1)])
        for number in range(config["num_hidden_layers"]):
            x = self._layer(f"encoder.layer.{number}", x)
        if "classifier.out_proj.weight" in weights:
            return self._dense(
                "classifier.out_proj", np.tanh(self._dense("classifier.dense", x[0]))
            )
        if "classifier.weight" in weights:
            return self._dense("classifier", np.tanh(self._dense("pooler.dense", x[0])))
        return x

    def _layer(self, name: str, x: Floats) -> Floats:
        shape = len(x), self._config["num_attention_heads"], -1
        query, key, value = (
            self._dense(f"{name}.attention.self.{part}", x).reshape(shape).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        attention = softmax(query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5, axis=-1)
        mixed = (attention @ value).swapaxes(0, 1).reshape(x.shape)
        x = self._residual(f"{name}.attention.output", mixed, x)
        wide = self._dense(f"{name}.intermediate.dense", x)
        return self._residual(f"{name}.output", wide * ndtr(wide), x)

    def _residual(self, name: str, change: Floats, x: Floats) -> Floats:
        return self._layer_norm(name, x + self._dense(f"{name}.dense", change))

    def _dense(self, name: str, x: Floats) -> Floats:
        return x @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _layer_norm(self, name: str, x: Floats) -> Floats:
        deviation = np.sqrt(x.var(-1, keepdims=True) + self._config.get("layer_norm_eps", 1e-12))
        standard: Floats = (x - x.mean(-1, keepdims=True)) / deviation
        scale, shift = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return standard * scale + shift
