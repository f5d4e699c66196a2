"""Whether a suite's baseline lets it be gated at all. That is settled before any call."""

from dataclasses import replace

from noslip.baseline.file import baseline_path, stored_suites
from noslip.config.project import Project
from noslip.config.tiers import BUILT_IN, DEFAULT_TIER
from noslip.config.yaml_file import parse_yaml
from noslip.core.files import shown
from noslip.core.git import changed_files, committed_text, fork_point
from noslip.core.results import Notice
from noslip.core.text import some
from noslip.gates.verdict import Conclusion
from noslip.runner.options import RunOptions
from noslip.runner.results.notices import baseline_notices
from noslip.runner.suites.prepared import PreparedSuite
from noslip.runner.suites.spec import SuiteSpec


def check_baseline(suite: PreparedSuite, spec: SuiteSpec, options: RunOptions) -> PreparedSuite:
    project, baseline_state = spec.project, suite.baseline_state
    stale_after = project.options.stale_after_days
    notices = [*suite.notices, *baseline_notices(baseline_state, len(spec.dataset), stale_after)]
    suite = replace(suite, notices=notices)
    if change := baseline_state.unacknowledged:
        reason = (
            f"The ruler changed: {change}. Scores are no longer comparable, so the agent was "
            "not called. If you meant it, run `noslip rebaseline` and commit its file."
        )
        return replace(suite, obstacle=Conclusion.error("ruler_changed", reason), notices=())
    if baseline_state.baseline or not any(gate.needs_baseline for gate in suite.gates):
        return suite
    orphans = orphan_notices(project, suite.name)
    if not _gates_a_change(project, options):
        return replace(suite, notices=[*notices, *orphans])
    if options.allow_new_suites and options.base and _is_added(project, suite.name, options.base):
        return replace(suite, notices=[*notices, *orphans], awaits_promotion=True)
    path = shown(baseline_path(project.baselines, suite.name))
    reason = (
        f"There is no baseline {path}, so a regression could not be seen. Restore it, merge the "
        "pull request that promotes it, or commit one made by `noslip run` and `noslip promote`."
    )
    error = Conclusion.error("no_baseline", " ".join([reason, *(n.message for n in orphans)]))
    if all(gate.needs_baseline for gate in suite.gates):
        return replace(suite, obstacle=error)
    return replace(suite, incomplete=error)  # another gate can still fail


def orphan_notices(project: Project, suite: str) -> list[Notice]:
    """For a suite without a baseline. The folder may also hold those of other configs."""
    orphans = sorted(stored_suites(project.baselines) - project.suites().keys())
    if not orphans:
        return []
    message = (
        f"No suite of this config has the baseline {some(f'{name}.json' for name in orphans)}. "
        f'If "{suite}" was renamed, rename its files in {shown(project.baselines)} too.'
    )
    return [Notice("orphaned_baseline", message)]


def _gates_a_change(project: Project, options: RunOptions) -> bool:
    """False for a run that can become the first baseline, or that only inspects some cases."""
    if options.full or options.cases or options.regrade or options.tier == DEFAULT_TIER:
        return False
    return options.tier in BUILT_IN or project.tiers[options.tier].sequential


def _is_added(project: Project, suite: str, base: str) -> bool:
    """A change that also removes a suite or a baseline may only have renamed one."""
    text = committed_text(project.root, fork_point(project.root, base), project.path)
    before = parse_yaml(text, project.path.name)["suites"].entries() if text else {}
    name = baseline_path(project.baselines, suite).name
    deleted = any(p.name == name and not p.exists() for p in changed_files(project.root, base))
    return suite not in before and before.keys() <= project.suites().keys() and not deleted
