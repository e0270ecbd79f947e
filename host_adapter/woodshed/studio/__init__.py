"""The local page on which a musician does the whole job."""

from .server import serve

__all__ = ["serve"]
