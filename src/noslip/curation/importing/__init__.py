"""Other tools' datasets, as cases."""

from noslip.curation.importing.convert import import_dataset

__all__ = ["import_dataset"]
