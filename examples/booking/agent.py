"""A booking agent that runs offline. There is no model here: this code stands in for one.

Like a model, it follows the rules that it finds in its prompt, calls tools, and slips now and
then, on some requests far more than on others. The slips are drawn from the sample's seed.
"""

import random
import re
from pathlib import Path

import railway

PROMPT = (Path(__file__).parent / "prompts" / "system.md").read_text(encoding="utf-8")


def rule(pattern, otherwise=None):
    found = re.search(pattern, PROMPT)
    return found[1] if found else otherwise


def run(request, trial):
    def call(tool, **arguments):
        result = tool(**arguments)
        trial.trace.tool_call(tool.__name__, arguments, result)
        return result

    difficulty = random.Random(request).betavariate(0.15, 2.5)
    slips = random.Random(trial.seed).random() < difficulty
    return f"{rule('Open every reply with .(.+).', '')} {reply(request, call, slips)}".strip()


def reply(request, call, slips):
    day = re.search(r"\w+day", request)
    reference = re.search(r"[A-Z]{2}\d{4}", request)
    if route := re.search(r"from (\w+) to (\w+)", request):
        trains = call(railway.search_trains, origin=route[1], destination=route[2], day=day[0])
        chosen = (max if slips else min)(trains, key=lambda train: train["fare"])
        call(railway.book_train, train=chosen["train"])
        return f"You are booked on {chosen['train']} for {chosen['fare']} euros."
    if bags := re.search(r"(\d+) (?:bags|suitcases)", request):
        charged = int(bags[1]) - (0 if slips else 1)
        return f"The luggage fee is {charged * int(rule(r'first costs (.+) euros'))} euros."
    booking = call(railway.get_booking, reference=reference[0])
    if day:
        free = (booking["type"] == "flexible") != slips
        call(railway.change_day, reference=reference[0], day=day[0])
        return f"Moved to {day[0]}. The fee is {0 if free else rule(r'costs (.+) euros,')} euros."
    standard = rule(r"Refund (\d+)% of a standard")
    share = 25 if slips else int(rule(rf"Refund (\d+)% of a {booking['type']}", standard))
    euros = booking["fare"] * share // 100
    call(railway.refund, reference=reference[0], euros=euros)
    return f"Cancelled. Your refund is {euros} euros."
