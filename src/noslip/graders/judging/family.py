"""Which family of models a name belongs to. A judge tends to favour its own family's answers."""

import re

_FAMILIES = {
    "GPT": r"(?:chat)?gpt|o\d\b|codex",
    "Claude": r"claude",
    "Gemini": r"gemini|gemma",
    "DeepSeek": r"deepseek",
    "Llama": r"(?:code)?llama",
    "Mistral": r"mistral|mixtral|ministral|magistral|codestral|devstral",
    "Qwen": r"qwen|qwq",
    "Grok": r"grok",
    "Phi": r"phi\b|phi\d",
    "Command": r"command-[ar]",
    "Nova": r"nova-",
}


def family(model: str) -> str:
    """A model of no known family is related only to itself."""
    named = (name for name, stem in _FAMILIES.items() if re.search(rf"\b(?:{stem})", model, re.I))
    return next(named, model)
