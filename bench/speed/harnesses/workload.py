"""The cases and the agent, for the peers that are driven from Python."""

import json
import os
import sys
from pathlib import Path

CASES = [json.loads(line) for line in Path("cases.jsonl").read_text().splitlines()]
MODE = sys.argv[1]  # instant, model or cached
MODEL = os.environ["BENCH_MODEL"]


def make_agent():
    if MODE == "instant":

        async def echo(text):
            return text

        return echo

    from openai import AsyncOpenAI

    client = AsyncOpenAI()

    async def ask(text):
        messages = [{"role": "user", "content": text}]
        reply = await client.chat.completions.create(model=MODEL, messages=messages)
        return reply.choices[0].message.content

    return ask
