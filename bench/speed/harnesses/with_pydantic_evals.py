import re
from dataclasses import dataclass

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Contains, EqualsExpected, Evaluator
from workload import CASES, make_agent


@dataclass
class HasNumber(Evaluator):
    def evaluate(self, ctx):
        return bool(re.search(r"\d+", ctx.output))


dataset = Dataset(
    name="bench",
    cases=[Case(name=c["id"], inputs=c["input"], expected_output=c["expected"]) for c in CASES],
    evaluators=[EqualsExpected(), Contains("order"), HasNumber()],
)
report = dataset.evaluate_sync(make_agent(), max_concurrency=64, progress=False)
assert len(report.cases) == len(CASES) and report.averages().assertions == 1
