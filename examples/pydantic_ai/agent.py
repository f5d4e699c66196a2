"""An order desk on Pydantic AI. Nothing here knows of noslip."""

import json
import os
import urllib.parse
import urllib.request

from pydantic_ai import Agent

desk = Agent(
    f"openai-responses:{os.environ.get('DESK_MODEL', 'gpt-6-luna')}",
    instructions="You answer questions about orders. Look the order up, and give its status.",
    model_settings={"max_tokens": 500},
)


@desk.tool_plain
def order_status(order: str) -> dict[str, str]:
    """The status of the order with this number."""
    address = f"{os.environ['SHOP_URL']}/orders/{urllib.parse.quote(order, safe='')}"
    with urllib.request.urlopen(address) as reply:
        return json.load(reply)


async def run(question: str) -> str:
    return (await desk.run(question)).output
