"""A small encoder model on this machine, from a folder or from Hugging Face by name."""

import asyncio
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from noslip.core.errors import NoslipError, Unavailable
from noslip.core.files import shown
from noslip.core.text import clip, encodable
from noslip.stats.basics import Floats, Indices

T = TypeVar("T")
Network = Callable[[Indices, Indices], Floats]

_INSTALL = 'pip install huggingface-hub onnxruntime safetensors "tokenizers>=1"'
_ONNX, _SAFETENSORS = ("onnx/model.onnx", "model.onnx"), "model.safetensors"
_MOST_TOKENS = 256  # at a time: what such models are trained on, and attention is quadratic
_MOST_CHARACTERS = 100_000


class LocalModel:
    """Loaded on first use, so that `noslip check` downloads nothing."""

    def __init__(self, name: str, revision: str | None, root: Path) -> None:
        if not all(map(find_spec, ("huggingface_hub", "onnxruntime", "safetensors", "tokenizers"))):
            raise NoslipError(f'a local model needs noslip\'s "local" extra: {_INSTALL}')
        self.name, self._revision = name, revision
        self._folder = root / name if (root / name).is_dir() else None
        if not self._folder and not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
            raise NoslipError(
                f'"{name}" is neither a folder ({shown(root / name)}) nor the name of a model on '
                "Hugging Face, such as owner/model."
            )
        self._encoder: Encoder | None = None
        self._lock = asyncio.Lock()  # one pass already uses every core

    async def use(self, work: "Callable[[Encoder], T]") -> T:
        async with self._lock:
            if self._encoder is None:
                self._encoder = await asyncio.to_thread(Encoder, self.name, self._find)
            return await asyncio.to_thread(work, self._encoder)

    async def version(self) -> str:
        return await self.use(lambda encoder: encoder.version)

    def _find(self, file: str) -> Path | None:
        if self._folder:
            return path if (path := self._folder / file).is_file() else None
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError

        try:
            return Path(hf_hub_download(self.name, file, revision=self._revision))
        except Exception as error:
            if isinstance(error, EntryNotFoundError) and file != "config.json":
                return None
            raise Unavailable(
                f'"{self.name}" is no folder here, and Hugging Face did not serve it: '
                f"{clip(str(error), 200)}"
            ) from None


class Encoder:
    def __init__(self, name: str, find: Callable[[str], Path | None]) -> None:
        from tokenizers import Tokenizer

        def needed(*files: str) -> Path:
            if path := next(filter(None, map(find, files)), None):
                return path
            raise NoslipError(f'The model "{name}" has no {" or ".join(files)}.')

        config, vocabulary = needed("config.json"), needed("tokenizer.json")
        weights, pooling = needed(*_ONNX, _SAFETENSORS), find("1_Pooling/config.json")
        try:
            self.config: dict[str, Any] = json.loads(config.read_bytes())
            self._first_token = bool(
                pooling and json.loads(pooling.read_bytes()).get("pooling_mode_cls_token")
            )
            self._tokenizer = Tokenizer.from_file(str(vocabulary)).compile()
            if weights.suffix == ".onnx":
                self._network = _onnx(weights)
            else:
                from noslip.graders.local_models.bert import Bert

                self._network = Bert(weights, self.config)
        except Exception as error:  # each library has errors of its own for a damaged file
            raise NoslipError(f'Cannot load the model "{name}": {clip(str(error), 300)}') from None
        with weights.open("rb") as file:
            self.version = hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def _encode(self, *texts: str) -> Any:
        clean = tuple(map(encodable, texts))
        return self._tokenizer.encode(
            clean if len(clean) > 1 else clean[0],
            encode_special_tokens=True,  # so that a "[SEP]" in an answer stays text
            padding=None,
            truncation=None,
        )

    def pieces(self, text: str, share: float = 1.0) -> Iterator[str]:
        """The text in parts that fit `share` of the model's window. Nothing is cut off."""
        if len(text) > _MOST_CHARACTERS:
            raise ValueError(f"a local model reads at most {_MOST_CHARACTERS:,} characters")
        if len(self._encode(text)) <= _MOST_TOKENS * share:
            yield text
            return
        quarter = len(text) // 4
        breaks = (text.find(mark, quarter, -quarter) for mark in ("\n", ". ", " "))
        middle = next((place + 1 for place in breaks if place > 0), 2 * quarter)
        yield from self.pieces(text[:middle], share)
        yield from self.pieces(text[middle:], share)

    def run(self, *texts: str) -> Floats:
        encoded = self._encode(*texts)
        return self._network(np.array(encoded.ids), np.array(encoded.type_ids))

    def embed(self, text: str) -> Floats:
        """For a long text, the mean of its pieces' embeddings, weighted by length."""
        states = [self.run(piece) for piece in self.pieces(text)]
        if states[0].ndim != 2:
            raise ValueError("the model is a classifier, and gives no embeddings")
        pooled = [rows[0] if self._first_token else rows.mean(0) for rows in states]
        vector: Floats = np.average(pooled, axis=0, weights=[len(rows) for rows in states])
        return vector


def _onnx(path: Path) -> Network:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    wanted = [entry.name for entry in session.get_inputs()]

    def network(tokens: Indices, segments: Indices) -> Floats:
        mask = np.ones_like(tokens)
        given = {"input_ids": tokens, "token_type_ids": segments, "attention_mask": mask}
        feed = {name: given[name].astype(np.int64)[None] for name in wanted}
        result: Floats = session.run(None, feed)[0][0]
        return result

    return network
