from noslip.runner.base_review import change_notices, inherited_failures

__all__ = ["change_notices", "inherited_failures"]
