"""Cases of several turns: the user's further words are scripted, or a model plays the user."""

from typing import Any

from msgspec.structs import replace

from noslip.agents.base import AgentContext, Answer, LiveOptions
from noslip.agents.outputs import FIGURES
from noslip.agents.trial import Trial
from noslip.core.errors import AgentFailed, Unavailable
from noslip.core.records import Case, Output, Trace, as_text, plain
from noslip.providers.chat import ChatRequest
from noslip.providers.models import Model
from noslip.store.cache import Cache
from noslip.traces.messages import Message, from_messages, is_chat, message_text

_DONE = "###DONE###"
_ROLE = """You are testing an assistant by playing its user. This is who you are and what you want:

{user}

Write only the user's next message, briefly and in the user's voice. Reveal details when you are \
asked for them, and invent none. When you have what you wanted, or it is clear that you will not \
get it, write {done} and nothing else."""


def with_conversations(answer: Answer, options: LiveOptions, context: AgentContext) -> Answer:
    dataset, player = context.dataset, None
    if options.user:
        with (section := context.section["user"]).blamed():
            player = context.models.get(options.user.model)
        if "user" not in dataset.fields:
            raise section.error('no case has a "user" field that says whom to play.')
    elif "turns" not in dataset.fields:
        return answer
    for case in dataset:
        if isinstance(case.fields.get("turns"), str | dict):
            raise context.case_section(case).error(
                '"turns" must list the user\'s further messages, as in ["And tomorrow?"].'
            )
    cache = context.models.gateway.cache
    max_turns = options.user.max_turns if options.user else 0

    async def converse(case: Case, trial: Trial) -> Output:
        script = case.fields.get("turns")
        playing = player if "user" in case.fields else None
        if not playing and not isinstance(script, list):
            return await answer(case, trial)
        script = list(script) if isinstance(script, list) else []
        history = list(case.input) if is_chat(case.input) else [_as_user(case.input)]
        outputs: list[Output] = []
        trial.in_conversation = True
        while True:
            output = await answer(replace(case, input=plain(history)), trial)
            outputs.append(_new_part(output))
            history += outputs[-1].trace.messages
            trial.trace.turns = replace(_joined(outputs, history), value=None, latency=None)
            trial.trace.turn_so_far, trial.streamed = Output(), None
            if script:
                history.append(_as_user(script.pop(0)))
            elif playing and len(outputs) < max_turns:
                if (text := await _simulate(playing, case, history, trial, cache)) is None:
                    break
                history.append(_as_user(text))
            else:
                break
            trial.turn += 1
        return _joined(outputs, history)

    return converse


def _as_user(content: Any) -> Message:
    return content if is_chat([content]) else {"role": "user", "content": as_text(content)}


def _new_part(output: Output) -> Output:
    """This turn alone, since an agent may return the whole conversation."""
    messages, calls = output.trace.messages, output.trace.tool_calls
    if asked := [i for i, m in enumerate(messages) if m.get("role") == "user" and message_text(m)]:
        whole, messages = messages, messages[asked[-1] + 1 :]
        if calls == from_messages(whole).trace.tool_calls:
            calls = from_messages(messages).trace.tool_calls
    messages = messages or ({"role": "assistant", "content": output.text},)
    return replace(output, trace=replace(output.trace, messages=messages, tool_calls=calls))


async def _simulate(
    model: Model, case: Case, history: list[Message], trial: Trial, cache: Cache
) -> str | None:
    """The user's next message, or None when they are done. It is not the agent's time or cost."""
    spoken = ((m.get("role"), message_text(m)) for m in history)
    lines = [f"{role}: {text}" for role, text in spoken if text and role in ("user", "assistant")]
    messages = [
        {"role": "system", "content": _ROLE.format(user=as_text(case.fields["user"]), done=_DONE)},
        {"role": "user", "content": "The conversation so far:\n\n" + "\n\n".join(lines)},
    ]
    own = trial.attempt
    aside = own.auxiliary(reuse=own.cache.reuse)
    try:
        with aside, own.clock.paused():
            reply = await model.chat(ChatRequest(messages=messages))
    except AgentFailed as error:
        raise Unavailable(f"the simulated user failed: {error}") from None
    paid = 0.0 if reply.call.cached else reply.call.cost_usd or 0.0
    own.overhead_usd += aside.overhead_usd + paid
    if reply.refusal or not reply.text.strip():
        cache.forget(aside.cache.keys)
        raise Unavailable("the simulated user gave no message")
    own.cache.keys += aside.cache.keys
    return None if _DONE in reply.text else reply.text.strip()


def _joined(outputs: list[Output], history: list[Message]) -> Output:
    """The last answer, with all that happened on the way."""
    traces = [output.trace for output in outputs]
    trace = Trace(
        tool_calls=tuple(call for trace in traces for call in trace.tool_calls),
        chunks=tuple(chunk for trace in traces for chunk in trace.chunks),
        model_calls=tuple(call for trace in traces for call in trace.model_calls),
        messages=tuple(history),
        state=traces[-1].state,
    )
    totals = {}
    for figure in FIGURES:
        if given := [value for o in outputs if (value := getattr(o, figure)) is not None]:
            totals[figure] = sum(given)
    return replace(outputs[-1], trace=trace, traced=any(o.traced for o in outputs), **totals)
