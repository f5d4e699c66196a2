"""The models that a config names."""

from typing import Self

from noslip.config.project import Project


class Models:
    def __init__(self, project: Project) -> None:
        self._project = project

    def warnings(self) -> list[str]:
        """What is doubtful about the config's models, as far as is known without a call."""
        return []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        return None
