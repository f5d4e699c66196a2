from noslip.graders.judging import UNCERTIFIED

__all__ = ["UNCERTIFIED"]
