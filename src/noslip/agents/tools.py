"""An agent's tools in a hermetic run: canned, simulated in Python, or replayed from a recording."""

import inspect
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import UNSET

from noslip.agents.base import AgentContext, Answer, LiveOptions
from noslip.agents.failures import outage_behind
from noslip.agents.tool_recording import ToolRecording, call_key
from noslip.agents.trial import Trial
from noslip.config.section import Options, Section
from noslip.core.errors import Unavailable, suggest
from noslip.core.files import shown
from noslip.core.masking import redact
from noslip.core.records import Case, Output, ToolCall, as_text, plain
from noslip.core.text import clip
from noslip.providers.chat import ToolSpec
from noslip.runtime.call_context import Stopped
from noslip.usercode.loading import Closing, Code, load_code, parameter_names

if TYPE_CHECKING:
    from noslip.agents.replaced_tools import FunctionId, ToolGuard

_Work = Callable[[], Any]  # a function with the call's arguments bound


class ToolError(Exception):
    """A mocked tool failed, as its mock says that it should."""


class Rule(Options, frozen=True, kw_only=True):
    when: dict[str, Any] = {}  # arguments that the call must have
    result: Any = None
    error: str | None = None


class Mock(Options, frozen=True, kw_only=True):
    """The options of a tool that a case's `mocks` may also give."""

    description: str | None = None
    parameters: dict[str, Any] | None = None
    results: list[Rule] = []  # the first that fits; then `result` or `error`
    result: Any = UNSET  # null is a result too, of a tool that returns nothing
    error: str | None = None

    @property
    def rules(self) -> list[Rule]:
        if self.result is UNSET and self.error is None:
            return self.results
        return [*self.results, Rule(result=self.result, error=self.error)]


class ToolOptions(Mock, frozen=True, kw_only=True):
    python: str | None = None  # answers what no rule does
    replaces: str | None = None  # the agent's own function, whose calls come here
    retrieval: bool = False  # its results are retrieved chunks


class ToolingOptions(LiveOptions, frozen=True, kw_only=True):
    tools: dict[str, ToolOptions] = {}
    initial_state: Any = None
    recording: str | None = None
    record: bool = False


class Toolbox:
    """A suite's tools. It is made before the agent is imported, and loaded after."""

    def __init__(
        self, options: ToolingOptions, root: Path, section: Section, closing: Closing
    ) -> None:
        self.options, self.recording = options, None
        self._root, self._section, self._closing = root, section, closing
        self.functions: dict[str, Callable[..., Any]] = {}
        self.codes: list[Code] = []
        self.files: list[Path] = []
        self.guard: ToolGuard | None = None
        if replaced := [tool.replaces for tool in options.tools.values() if tool.replaces]:
            from noslip.agents import replaced_tools

            self.guard = replaced_tools.ToolGuard(replaced, root, closing)
        if options.recording:
            path = root / options.recording
            with section["recording"].blamed():
                self.recording = ToolRecording(path, must_exist=not options.record)
            self.files += [] if options.record else [path]

    def load(self, agent: Code | None) -> None:
        """The tools' functions, from the same modules as the agent's."""

        def load(reference: str) -> Code:
            first = agent or next(iter(self.codes), None)
            code = load_code(reference, self._root, self._closing, share_with=first)
            self.codes.append(code)
            self.files += code.files
            return code

        if agent and self.guard:
            with agent.namespace.importing():
                self.guard.refuse_older_pools(agent)
        for name, tool in self.options.tools.items():
            with self._section["tools"][name].blamed():
                if tool.python:
                    self.functions[name] = load(tool.python).function
                if tool.replaces and self.guard:
                    self.guard.add(name, load(tool.replaces))


def toolbox_for(options: ToolingOptions, context: AgentContext) -> Toolbox | None:
    check_tools(options, context)
    if not (options.tools or options.recording or "mocks" in context.dataset.fields):
        return None
    toolbox = Toolbox(options, context.root, context.section, context.scope)
    if toolbox.recording and options.record:
        context.scope.callback(toolbox.recording.save)
    return toolbox


def check_tools(options: ToolingOptions, context: AgentContext) -> None:
    """What can be checked without importing anything."""
    if options.record and not options.recording:
        raise context.section["record"].error("name the file to record to, as `recording`.")
    for name, entry in context.section["tools"].entries().items():
        if not (name.replace("-", "_").isidentifier() and name.isascii()):
            raise entry.error(f'a tool\'s name has only letters, digits, - and _, not "{name}".')
    for case in context.dataset if "mocks" in context.dataset.fields else ():
        _mocks(context.case_section(case))


def _mocks(fields: Section) -> dict[str, Mock]:
    return {name: entry.parse(Mock) for name, entry in fields["mocks"].entries().items()}


def with_tools(answer: Answer, toolbox: Toolbox | None) -> Answer:
    if toolbox is None:
        return answer

    async def answer_with_tools(case: Case, trial: Trial) -> Output:
        if not trial.turn:
            trial.tools = Tools(toolbox, case, trial)
        if not trial.code and toolbox.codes:
            trial.code = toolbox.codes[0]
        try:
            return await answer(case, trial)
        finally:
            if toolbox.recording and toolbox.options.record:
                toolbox.recording.add(case.id, trial.repeat, trial.trace.real_calls)
            if toolbox.guard and not trial.stopped:
                await toolbox.guard.check_refusals(trial)

    return answer_with_tools


class Tools:
    """One sample's tools: what `trial.tools` is."""

    def __init__(self, toolbox: Toolbox, case: Case, trial: Trial) -> None:
        self._toolbox, self._trial = toolbox, trial
        # By name. What the case says of a tool comes before what the suite says.
        self._mocks: dict[str, list[Mock]] = {n: [t] for n, t in toolbox.options.tools.items()}
        for name, mock in _mocks(Section(case.fields, case.id)).items():
            self._mocks.setdefault(name, []).insert(0, mock)
        self._replays: Counter[str] = Counter()
        trial.trace.state = plain(case.fields.get("initial_state", toolbox.options.initial_state))

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return partial(self.call, name)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def specs(self) -> tuple[ToolSpec, ...]:
        """The tools' definitions, for a model."""
        specs = []
        for name, mocks in self._mocks.items():
            described = next((m.description for m in mocks if m.description), "")
            schema = next((m.parameters for m in mocks if m.parameters), {})
            specs.append(ToolSpec(name, described, {"type": "object", "properties": {}} | schema))
        return tuple(specs)

    def call(self, name: str, /, *values: Any, **arguments: Any) -> Any:
        """The result. Where the tool's `python` is async, it is to be awaited."""
        if values:
            arguments = self._named(name, values) | arguments
        is_async = inspect.iscoroutinefunction(self._toolbox.functions.get(name))
        return (self._call_async if is_async else self._call)(name, arguments, None)

    def _replacing(self, function: "FunctionId") -> str | None:
        """The tool that stands in for that function."""
        return self._toolbox.guard.tools.get(function) if self._toolbox.guard else None

    def _call_replaced(
        self, name: str, real: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        bound, arguments = inspect.signature(real).bind(*args, **kwargs), dict[str, Any]()
        for key, value in bound.arguments.items():
            if bound.signature.parameters[key].kind is inspect.Parameter.VAR_KEYWORD:
                arguments |= value
            elif key not in ("self", "cls"):
                arguments[key] = value
        call = self._call_async if inspect.iscoroutinefunction(real) else self._call
        return call(name, arguments, partial(real, *args, **kwargs))

    def _named(self, name: str, values: tuple[Any, ...]) -> dict[str, Any]:
        """Positional arguments, in the order of the tool's `parameters` or else its function's."""
        names = [key for s in self.specs() if s.name == name for key in s.parameters["properties"]]
        if not names and (function := self._toolbox.functions.get(name)):
            names = [key for key in parameter_names(function) if key != "state"]
        if len(values) > len(names):
            raise TypeError(f"call {name} with named arguments, or list its `parameters`")
        return dict(zip(names, values, strict=False))

    def _call(self, name: str, arguments: dict[str, Any], real: _Work | None) -> Any:
        given = plain(arguments)  # before the tool can change them
        try:
            work, is_real = self._choose(name, given, arguments, real)
        except ToolError as error:
            self._note(ToolCall(name, given, error=str(error)), is_real=False)
            raise
        try:
            result = work()
        except Exception as error:
            self._failed(name, given, error, is_real=is_real)
            raise
        if inspect.isawaitable(result):
            return self._finish_async(name, given, result, is_real=is_real)
        self._note(ToolCall(name, given, plain(result)), is_real=is_real)
        return result

    async def _call_async(self, name: str, arguments: dict[str, Any], real: _Work | None) -> Any:
        result = self._call(name, arguments, real)
        return await result if inspect.isawaitable(result) else result

    async def _finish_async(self, name: str, given: Any, work: Any, *, is_real: bool) -> Any:
        try:
            result = await work
        except Exception as error:
            self._failed(name, given, error, is_real=is_real)
            raise
        self._note(ToolCall(name, given, plain(result)), is_real=is_real)
        return result

    def _choose(
        self, name: str, given: Any, arguments: dict[str, Any], real: _Work | None
    ) -> tuple[_Work, bool]:
        """What answers the call, and whether that is worth recording."""
        self._trial.check()
        if name not in self._mocks:
            raise ToolError(f'there is no tool "{name}". {suggest(name, self._mocks)}')
        rules = [rule for mock in self._mocks[name] for rule in mock.rules]
        for rule in rules:
            if all(key in given and given[key] == value for key, value in rule.when.items()):
                return partial(_canned, rule.result, rule.error), False
        function, box = self._toolbox.functions.get(name), self._toolbox
        if function and "state" in parameter_names(function) and "state" not in arguments:
            trace = self._trial.trace
            trace.state = {} if trace.state is None else trace.state
            return partial(function, **arguments, state=trace.state), False
        if box.recording and not box.options.record and (function or real or not rules):
            return self._replayed(box.recording, name, given), False
        if function:
            return partial(function, **arguments), True
        if real and box.options.record:
            return real, True
        raise ToolError(f"{name} has no result for these arguments")

    def _replayed(self, recording: ToolRecording, name: str, given: Any) -> _Work:
        key = call_key(name, given)
        call = recording.find(self._trial.case_id, key, self._replays[key])
        self._replays[key] += 1
        if call is None:
            wanted = f"{name}({clip(redact(as_text(given)), 200)})"
            problem = f"{shown(recording.path)} has no recording of {wanted}."
            self._trial.stop(Unavailable(f"{problem} Record it with `record: true`."))
            raise Stopped
        return partial(_canned, call.result, call.error)

    def _failed(self, name: str, given: Any, error: Exception, *, is_real: bool) -> None:
        outage = error if isinstance(error, Unavailable) else outage_behind(error)
        if outage:  # ends the sample even if the agent catches it, and is not recorded
            self._trial.stop(outage)
        self._note(ToolCall(name, given, error=str(error) or repr(error)), is_real=is_real)

    def _note(self, call: ToolCall, *, is_real: bool) -> None:
        trace, tool = self._trial.trace, self._toolbox.options.tools.get(call.name)
        if is_real and not self._trial.stopped:
            trace.real_calls.append(call)
        if tool and tool.retrieval and call.error is None:
            found = call.result if isinstance(call.result, list) else [call.result]
            trace.retrieved(map(_passage, found))
        trace.tool_call(call.name, call.arguments, call.result, call.error)


def _canned(result: Any, error: str | None) -> Any:
    if error is not None:
        raise ToolError(error)
    return plain(result)  # a copy, which the agent may change


def _passage(found: Any) -> Any:
    return found if isinstance(found, dict) and "text" in found else as_text(found)
