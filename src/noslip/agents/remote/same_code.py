"""Why an agent may run the same code at every commit. Equal scores then prove nothing."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from noslip.agents.base import Agent
from noslip.runtime.import_guard import CHECKOUT, COPIES, WORKTREE
from noslip.usercode.dependencies import LoadedFileUpdates, absolute, is_code, text_of
from noslip.usercode.native import outside_imports

_UNGUARDED = re.compile(r"""(python[\d.]*|executable)(["',\s]+-\w+)*?["',\s]+-[a-zA-Z]*[EIS]""")


class SameCodeCheck:
    """In a commit's process. `changed` is what differs between commits, from the top folder."""

    def __init__(self, agent: Agent, root: Path, changed: Sequence[str]) -> None:
        self._agent, self._root, self._reason = agent, root, ""
        self._updates = LoadedFileUpdates(agent.observers, root)
        self._checkout, self._worktree = Path(os.environ[CHECKOUT]), Path(os.environ[WORKTREE])
        self._changed = {str(self._checkout / name): name for name in changed}

    def reason(self) -> str:
        """From what the agent has loaded so far. "" where there is none."""
        if hasattr(self._agent.options, "http"):
            return "The agent is a server outside the repository, the same at every commit."
        if names := sorted(mark.name for mark in (self._worktree.parent / COPIES).glob("*")):
            return (
                f'The agent imports "{names[0]}" from a copy outside the repository, the '
                "same at every commit. Install it as editable."
            )
        if self._agent.observers and (loaded := self._updates.take()):
            self._reason = self._from_files([absolute(name, self._root) for name in loaded.files])
        return self._reason

    def _from_files(self, loaded: list[str]) -> str:
        # The guard looks at the checkout's Python files, and then imports the commit's.
        if read := [f for f in loaded if f in self._changed and not f.endswith(".py")]:
            return f"The agent reads {self._changed[read[0]]} from the checkout at every commit."
        command = str(getattr(self._agent.options, "command", ""))
        inside = (f for f in loaded if Path(f).is_relative_to(self._worktree) and Path(f).is_file())
        own = [file for file in inside if is_code(file) or Path(file).name in command]
        if not own and (command or hasattr(self._agent.options, "python")):
            return "As far as noslip can see, all the agent's code is outside the repository."
        texts, isolated = "\n".join(map(text_of, own)), re.search(r"\W-\w*I", command)
        # Python looks beside the script first, except under -I.
        folders = [str(Path(f).parent) for f in own if Path(f).name in command and not isolated]
        imports = outside_imports((f for f in own if f.endswith(".py")), folders)
        looks_outside = imports - sys.stdlib_module_names or str(self._checkout) in texts
        by_name = re.search(r"\W-\w*m\W", command)
        if _UNGUARDED.search(texts) or (_UNGUARDED.search(command) and (looks_outside or by_name)):
            return (
                "The agent's Python is started with -E, -I or -S, so it may import the checkout's "
                "code at every commit."
            )
        return ""
