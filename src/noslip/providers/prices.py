"""What a call costs: by the config's `price`, or else by the list that genai-prices ships."""

from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Annotated, Any

from msgspec import Meta

from noslip.config.section import Options
from noslip.providers.chat import Usage

Rate = Annotated[float, Meta(ge=0)]


class Price(Options, frozen=True, kw_only=True):
    """Dollars for a million tokens. The rates of cached input default to that of input."""

    input: Rate
    output: Rate = 0.0
    cache_read: Rate | None = None
    cache_write: Rate | None = None


def cost(usage: Usage, names: tuple[str, ...], given: Mapping[str, Price]) -> float | None:
    """`names` are the model's, the most exact first. None when no price is known."""
    if price := next((given[name] for name in names if name in given), None):
        uncached = max(0, usage.input - usage.cache_read - usage.cache_write)
        read = price.input if price.cache_read is None else price.cache_read
        write = price.input if price.cache_write is None else price.cache_write
        cached = usage.cache_read * read + usage.cache_write * write
        return (uncached * price.input + cached + usage.output * price.output) / 1e6
    return next((_listed_cost(name, usage) for name in names if _listed(name) is not None), None)


def no_price_message(model: str) -> str:
    return (
        f'No price is known for "{model}", so a dollar budget cannot hold. Give it one under '
        "`models`, in dollars for a million tokens: price: {input: 2.5, output: 10}."
    )


def prepare(name: str, given: Mapping[str, Price]) -> None:
    """Load the list before any call is timed, since loading holds up every open call."""
    if name not in given:
        _listed(name)


@cache
def _listed(name: str) -> Any:
    import genai_prices  # takes a third of a second

    try:
        return genai_prices.calc_price(genai_prices.Usage(input_tokens=1), name).model_price
    except LookupError:
        return None


@lru_cache(maxsize=4096)
def _listed_cost(name: str, usage: Usage) -> float:
    import genai_prices

    counts = genai_prices.Usage(
        input_tokens=max(usage.input, usage.cache_read + usage.cache_write),
        output_tokens=usage.output,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
    )
    return float(_listed(name).calc_price(counts)["total_price"])
