from noslip.graders.kinds.judge import ORDERS, JudgeOptions

__all__ = ["ORDERS", "JudgeOptions"]
