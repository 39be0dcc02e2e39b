"""Get labels into a dataset and out again."""

from .export import export_labels, read_labels
from .model import LabelError
from .summary import Summary
from .update import migrate, remove_labels, write_labels

__all__ = ["LabelError", "Summary", "export_labels", "migrate", "read_labels", "remove_labels", "write_labels"]
