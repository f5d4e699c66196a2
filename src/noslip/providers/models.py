"""The models that a config names, and what all calls of a run share: cache and budget."""

import re
from collections.abc import Iterator

from noslip.config.project import Project
from noslip.config.tiers import RunBudget
from noslip.core.errors import NoslipError, suggest
from noslip.providers.endpoint import Endpoint
from noslip.providers.gateway import Gateway
from noslip.providers.model import Model
from noslip.providers.options import read_model_options
from noslip.providers.prices import no_price_message

# Names that their providers point at newer versions. Other servers' names tell nothing.
_FLOATING = re.compile(r"[-:@]latest$|^(?:gpt-|chatgpt-|o\d|claude-(?:3|\w+-4-[015]$))")
_DATED = re.compile(r"\d{4}-\d\d-\d\d|\d{8}|-\d{4}(?:-|$)|gpt-oss")


class Models:
    def __init__(self, project: Project) -> None:
        self.gateway = Gateway(project.root)
        self.used: dict[str, Model] = {}
        self._any_dollar_budget = any(tier.budget.usd for tier in project.tiers.values())
        self._endpoints: list[Endpoint] = []
        self._models = {
            name: Model(name, read_model_options(section), self.gateway)
            for name, section in project.section["models"].entries().items()
        }
        self.options = [model.options for model in self._models.values()]
        self.prices = {options.model: options.price for options in self.options if options.price}

    def get(self, name: str) -> Model:
        if name not in self._models:
            hint = suggest(name, self._models) if self._models else "Define it under `models`."
            raise NoslipError(f'There is no model "{name}". {hint}')
        return self.used.setdefault(name, self._models[name])

    def limit(self, budget: RunBudget) -> None:
        """Hold every call from now on to this budget. An unknown price is an error, not free."""
        self.gateway.budget.limits = budget
        for model in self.used.values() if budget.usd else ():
            if not model.has_price:
                raise NoslipError(no_price_message(model.model))

    def register_endpoint(self, endpoint: Endpoint) -> Endpoint:
        """Have an agent's own endpoint closed, and its retries reported, with the models'."""
        self._endpoints.append(endpoint)
        return endpoint

    def endpoints(self) -> list[Endpoint]:
        return [*self._endpoints, *(m.endpoint for m in self._models.values() if m.endpoint)]

    def warnings(self) -> list[str]:
        """The problems with the models in use that can be found without a call."""
        problems = (model.setup_problem() for model in self.used.values())
        priced = self.used.values() if self._any_dollar_budget else ()
        unpriced = (no_price_message(model.model) for model in priced if not model.has_price)
        return [*self.floating_aliases(), *filter(None, problems), *unpriced]

    def floating_aliases(self) -> Iterator[str]:
        served = {alias: version for (_, alias), version in self.gateway.served.items()}
        for alias in sorted({*served, *(model.model for model in self.used.values())}):
            version = served.get(alias, alias)
            dated = version != alias and version.startswith(alias) and _DATED.search(version)
            if not _DATED.search(alias) and (dated or _FLOATING.search(alias)):
                pin = f'Pin "{version}".' if version != alias else "Pin a dated version."
                yield f'"{alias}" is a floating alias, which its provider can move. {pin}'

    async def close(self) -> None:
        self.gateway.cache.close()
        for endpoint in self.endpoints():
            await endpoint.close()
