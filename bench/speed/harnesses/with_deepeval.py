import asyncio
import re

from deepeval import evaluate
from deepeval.evaluate.configs import AsyncConfig, CacheConfig, DisplayConfig
from deepeval.metrics import BaseMetric
from deepeval.test_case import LLMTestCase
from workload import CASES, make_agent

CHECKS = {
    "equals": lambda case: case.actual_output == case.expected_output,
    "contains": lambda case: "order" in case.actual_output,
    "number": lambda case: bool(re.search(r"\d+", case.actual_output)),
}


class Exact(BaseMetric):
    threshold = 1

    def __init__(self, check):
        self.check = check

    def measure(self, test_case, *_, **__):
        self.success = CHECKS[self.check](test_case)
        self.score = float(self.success)
        return self.score

    async def a_measure(self, test_case, *_, **__):
        return self.measure(test_case)

    def is_successful(self):
        return self.success

    @property
    def __name__(self):
        return self.check


async def answered():
    agent, slots = make_agent(), asyncio.Semaphore(64)

    async def answer(case):
        async with slots:
            output = await agent(case["input"])
        return LLMTestCase(
            input=case["input"], actual_output=output, expected_output=case["expected"]
        )

    return await asyncio.gather(*map(answer, CASES))


result = evaluate(
    asyncio.run(answered()),
    [Exact(check) for check in CHECKS],
    async_config=AsyncConfig(max_concurrent=64),
    cache_config=CacheConfig(write_cache=False, use_cache=False),
    display_config=DisplayConfig(print_results=False, show_indicator=False),
)
assert sum(test.success for test in result.test_results) == len(CASES)
