from noslip.graders.judging.rubrics import find_rubric

__all__ = ["find_rubric"]
