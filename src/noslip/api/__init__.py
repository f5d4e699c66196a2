"""The Python API: every command as a typed function. `noslip/__init__.py` lists the public names.

A function prints nothing and raises `NoslipError` for bad usage. Each module imports its feature,
so a program pays only for those that it uses.
"""
