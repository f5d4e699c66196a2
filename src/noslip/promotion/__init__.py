"""The commands that change a baseline: promote, accept, rebaseline and quarantine."""

from noslip.promotion.promote import Promotion, promote_run

__all__ = ["Promotion", "promote_run"]
