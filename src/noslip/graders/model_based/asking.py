from noslip.graders.judging.question import GARBLED

__all__ = ["GARBLED"]
