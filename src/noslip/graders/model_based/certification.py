from noslip.graders.judging.certification import Requirement

__all__ = ["Requirement"]
