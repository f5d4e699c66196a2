from noslip.core.json_path import parse_path

__all__ = ["parse_path"]
