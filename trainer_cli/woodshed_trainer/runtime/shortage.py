"""Knowing a lack of memory, in each system's and each device's own words."""

import re

_WORDS = re.compile(
    r"out of memory|allocate memory|not enough memory|bad allocation|bad_alloc|_ALLOC_FAILED"
    r"|OUT_OF_(DEVICE|HOST)_MEMORY|Invalid buffer size",
    re.IGNORECASE,
)
# Windows translates its messages, so there the number is all that can be relied on.
_PAGE_FILE = re.compile(r"(os error|WinError|error code:?) <?1455|paging file is too small", re.IGNORECASE)


def page_file_full(error: BaseException) -> bool:
    """Windows sets aside room in its page file for all of a mapped model, even what is never read."""
    return getattr(error, "winerror", None) == 1455 or bool(_PAGE_FILE.search(str(error)))


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or page_file_full(error) or bool(_WORDS.search(str(error)))
