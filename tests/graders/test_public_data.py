"""The trajectory graders on tau-bench's runs and BFCL's answers. Run with -s for the figures."""

import asyncio
import json
from collections import Counter
from itertools import product

from noslip import Case
from noslip.traces.messages import from_messages
from support.graded import calls, grade_fixture  # noqa: F401

SEQUENCE = {"type": "trajectory:tool-sequence", "arguments": "exact"}
MULTISET = SEQUENCE | {"mode": "any_order", "extra_calls": "forbid"}
WRITES = {"tools": ["book_*", "cancel_*", "update_*", "send_*"]}
EFFECTS = MULTISET | WRITES | {"skip_failed": True}


def rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def passes(grader, pairs):
    async def each():
        return [(await grader.grade(Case("c", "", wanted), made)).value for made, wanted in pairs]

    values = asyncio.run(each())
    assert set(values) <= {0, 1}
    return [bool(value) for value in values]


def tau_output(run):
    """The benchmark's tools report a failure as a result that starts with "Error"."""
    failed = (m["role"] == "tool" and m["content"].startswith("Error") for m in run["traj"])
    return from_messages([m | {"is_error": f} for m, f in zip(run["traj"], failed, strict=True)])


def test_agreement_with_tau_benchs_reward(grade, public_data):
    runs = rows(public_data / "traces" / "tau_airline_gpt-4o.jsonl")
    pairs = [(tau_output(run), run["info"]["task"]["actions"]) for run in runs]
    graders = {
        "every call, exact order": SEQUENCE | {"mode": "exact"},
        "expected calls, any order": SEQUENCE | {"mode": "any_order"},
        "writes": MULTISET | WRITES,
        "successful writes": EFFECTS,
        "successful writes, partial arguments": EFFECTS | {"arguments": "partial"},
    }
    tables = {}
    for name, options in graders.items():
        verdicts = passes(grade.build(options), pairs)
        seen = Counter((v, run["reward"] == 1) for v, run in zip(verdicts, runs, strict=True))
        tables[name] = 200 - seen[True, False] - seen[False, True], seen[True, False]
        print(name, "agrees, and passes a failed run:", tables[name])
    assert list(tables.values()) == [(128, 0), (140, 13), (187, 3), (195, 4), (196, 4)]


def bfcl_pattern(accepted):
    """BFCL lists the accepted values of each argument, with "" when it may be left out."""
    if isinstance(accepted, list):
        return [bfcl_pattern(item) for item in accepted]
    if not isinstance(accepted, dict):
        return accepted
    return {
        name: {"$one_of": [bfcl_pattern(v) for v in values if v != ""], "$optional": "" in values}
        for name, values in accepted.items()
    }


def spellings(accepted):
    """Every value that a listed answer allows."""
    if isinstance(accepted, list):
        return [list(items) for items in product(*map(spellings, accepted))]
    if not isinstance(accepted, dict):
        return [accepted]
    choices = [[s for value in values for s in spellings(value)] for values in accepted.values()]
    return [
        {name: value for name, value in zip(accepted, picked, strict=True) if value != ""}
        for picked in product(*choices)
    ]


def altered(value):
    if isinstance(value, bool) or value is None:
        return int(bool(value))
    if isinstance(value, dict):
        return value | {"other": 1}
    return value + {str: "x", list: [None]}.get(type(value), 0.001)


def mutations(made, listed):
    for index, (name, arguments) in enumerate(made):
        variants = [[], [(name, arguments)] * 2, [(name + "2", arguments)]]
        variants.append([(name, arguments | {"invented": 1})])
        for key, value in arguments.items():
            variants.append([(name, arguments | {key: altered(value)})])
            if "" not in listed[index][1][key]:
                variants.append([(name, {k: v for k, v in arguments.items() if k != key})])
        yield from (made[:index] + variant + made[index + 1 :] for variant in variants)


def test_bfcls_answers_are_accepted_and_their_mutations_are_not(grade, public_data):
    right, wrong = [], []
    for path in sorted((public_data / "traces" / "bfcl" / "possible_answer").glob("*.json")):
        for row in rows(path):
            listed = [next(iter(call.items())) for call in row["ground_truth"]]
            wanted = [{"name": name, "arguments": bfcl_pattern(a)} for name, a in listed]
            first = [(name, spellings(accepted)[0]) for name, accepted in listed]
            answers = {json.dumps(first[::-1])} | {
                json.dumps([*first[:index], (name, spelling), *first[index + 1 :]])
                for index, (name, accepted) in enumerate(listed)
                for spelling in spellings(accepted)
            }
            right += [(calls(*json.loads(answer)), wanted) for answer in answers]
            wrong += [(calls(*mutation), wanted) for mutation in mutations(first, listed)]
    grader = grade.build(MULTISET)
    accepted, let_through = sum(passes(grader, right)), sum(passes(grader, wrong))
    print(
        f"accepted {accepted} of {len(right)} answers and {let_through} of {len(wrong)} mutations"
    )
    assert (accepted, let_through) == (len(right), 0) and min(len(right), len(wrong)) > 400
