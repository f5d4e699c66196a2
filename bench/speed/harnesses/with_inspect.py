import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import includes, match, pattern
from inspect_ai.solver import generate, solver
from workload import CASES, MODE, MODEL


@solver
def echo():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("echo", state.input_text)
        return state

    return solve


task = inspect_ai.Task(
    dataset=[Sample(id=c["id"], input=c["input"], target=c["expected"]) for c in CASES],
    solver=echo() if MODE == "instant" else generate(cache=MODE == "cached"),
    scorer=[match("exact"), includes(), pattern(r"(.*\d+.*)")],
)
model = "mockllm/model" if MODE == "instant" else f"openai-api/openai/{MODEL}"
(log,) = inspect_ai.eval(task, model=model, max_connections=64, display="none")
assert log.results.completed_samples == len(CASES)
assert all(score.metrics["accuracy"].value == 1 for score in log.results.scores)
