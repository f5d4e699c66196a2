"""OpenAI's embeddings."""

from typing import Any

from noslip.providers.chat import Decoded, Usage


def decode(body: dict[str, Any]) -> Decoded:
    rows, usage = sorted(body["data"], key=lambda row: row.get("index", 0)), body.get("usage")
    return Decoded(
        model=str(body.get("model") or ""),
        usage=Usage(int(usage.get("prompt_tokens") or 0), 0) if usage else None,
        vectors=[row["embedding"] for row in rows],
    )
