"""Until its callers have moved to `noslip.core.ci_links`."""

from noslip.core.ci_links import ci_links, repository_name

__all__ = ["ci_links", "repository_name"]
