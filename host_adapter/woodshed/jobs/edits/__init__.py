"""The one owner of the label edits under an output root."""

from .mirror import is_mirrored
from .owner import EDITABLE, LabelEdits, StaleEdit
from .store import Change, Edit

__all__ = ["EDITABLE", "Change", "Edit", "LabelEdits", "StaleEdit", "is_mirrored"]
