"""The bytes of a file that a person wrote, as text."""


def decoded(data: bytes) -> tuple[str, str]:
    """The text, and the name of the encoding that it was read in. Raises ValueError for what is not text."""
    import chardet  # only a command that reads such a file waits for it

    in_use = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC
    found = chardet.detect(data, encoding_era=in_use, max_bytes=len(data) + 1, prefer_superset=True, compat_names=False)
    if not found["encoding"]:
        raise ValueError("it is not plain text")
    return data.decode(found["encoding"]), found["encoding"]
