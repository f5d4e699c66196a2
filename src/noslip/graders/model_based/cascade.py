from noslip.graders.kinds.cascade import CascadeOptions, Confidence

__all__ = ["CascadeOptions", "Confidence"]
