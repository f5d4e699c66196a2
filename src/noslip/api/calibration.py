"""`calibrate`: measure judges against people's labels."""

from collections.abc import Callable
from pathlib import Path

from noslip.api.arguments import Config, Names, Share, StrPath, project_at, validated
from noslip.api.waiting import wait_for
from noslip.calibration import certify
from noslip.calibration.figures import Calibration
from noslip.config.project import DEFAULT_FILE
from noslip.core.errors import NoslipError
from noslip.graders.judging.certification import Requirement


@validated
def calibrate(
    config: Config = DEFAULT_FILE,
    *,
    suites: Names = (),
    graders: Names = (),
    cases: StrPath | None = None,
    verdicts: StrPath | None = None,
    versus: str | None = None,
    min_kappa: Share | None = None,
    min_accuracy: Share | None = None,
    progress: Callable[[Calibration], object] = lambda _: None,
) -> list[Calibration]:
    """Calibrate and certify the config's judges, or measure a file of `verdicts` without a model.

    `progress` is given each judge's calibration as soon as it is known.
    """
    has_bar = min_kappa is not None or min_accuracy is not None
    if verdicts:
        if cases or graders or suites:
            raise NoslipError("--verdicts takes the place of --cases, --grader and --suite.")
        bar = Requirement(min_kappa=min_kappa or 0, min_accuracy=min_accuracy or 0)
        found = certify.calibrate_verdicts(Path(verdicts), versus, bar if has_bar else None)
        progress(found)
        return [found]
    if has_bar:
        raise NoslipError("A configured judge's bar is in the config, under `calibration`.")
    project, labels = project_at(config), Path(cases) if cases else None

    async def each_judge() -> list[Calibration]:
        judges = []
        async for found in certify.calibrate(project, suites, graders, labels, versus):
            progress(found)
            judges.append(found)
        return judges

    return wait_for(each_judge())
