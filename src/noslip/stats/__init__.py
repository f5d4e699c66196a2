"""Pure maths: arrays in, numbers out. docs/statistics.md explains the methods.

Scores here are oriented so that higher is better, and bounded ones run from 0 to 1.
scipy.special is imported where it is used, since most green runs never need it.
"""
