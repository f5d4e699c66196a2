"""The calls alone: no grading, no storage, no report."""

import asyncio
import json
import os
from pathlib import Path

import aiohttp


async def main():
    cases = iter([json.loads(line) for line in Path("cases.jsonl").read_text().splitlines()])
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"

    async def work(session):
        for case in cases:
            messages = [{"role": "user", "content": case["input"]}]
            async with session.post(url, json={"model": "echo", "messages": messages}) as reply:
                await reply.json()

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(work(session) for _ in range(64)))


asyncio.run(main())
