"""What lives as long as one run: its models, its patches, and what agents and graders open."""

from contextlib import AsyncExitStack
from typing import Self

from noslip.config.project import Project
from noslip.providers import Models
from noslip.runtime.patches import patch_scope


class RunScope(AsyncExitStack):
    def __init__(self, project: Project) -> None:
        super().__init__()
        self.project, self.models = project, Models(project)

    async def __aenter__(self) -> Self:
        self.push_async_callback(self.models.close)
        self.enter_context(patch_scope())
        return self
