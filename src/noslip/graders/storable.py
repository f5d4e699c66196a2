"""A score as a user's function or a plugin made it, in a form that can be stored."""

import sys

import msgspec
from msgspec.structs import asdict, replace

from noslip.core.records import Score, as_text
from noslip.core.storable import LARGEST_FIGURE, MAX_MESSAGE, Copier, is_plain_text
from noslip.core.text import head


def storable(score: Score) -> Score:
    """A reason or details past the limit are cut, and the value stands."""
    reason = score.reason
    if is_plain_text(reason) and type(score.value) is float and score == Score(score.value, reason):
        return score
    copier = Copier()
    reason = head(reason, MAX_MESSAGE) if isinstance(reason, str) else reason
    fields = asdict(score) | {"reason": as_text(copier.copy(reason)), "sensitive": ()}
    try:
        kept = msgspec.convert(copier.copy(fields), Score)
        calls = kept.model_calls
        figures = [n for c in calls for n in (c.cost_usd or 0, c.input_tokens, c.output_tokens)]
        if not all(abs(figure) < LARGEST_FIGURE for figure in (kept.correction, *figures)):
            raise ValueError("it holds an impossible figure")
    except (ValueError, msgspec.ValidationError) as error:
        kept = Score(reason=f"the score cannot be stored: {error}", status="unmeasured")
    value = kept.value if kept.status == "scored" else None
    # Without a limit, as what is left out of these would not be masked.
    return replace(kept, value=value, sensitive=Copier(sys.maxsize).copy(score.sensitive))
