"""The bytes of a file that a person wrote, as text."""

import codecs

# On a few words of Western text these often outscore cp1252, which is far more common: "crème" becomes "crčme".
_LOOK_ALIKES = ("cp1250", "cp1257", "mac-cyrillic", "mac-greek", "mac-iceland", "mac-latin2", "mac-turkish")


def decoded(data: bytes) -> tuple[str, str]:
    """The text, and the name of the encoding that it was read in. Raises ValueError for what is not text."""
    import chardet  # only a command that reads such a file waits for it

    # Some programs end a text with a zero byte, as C does, which chardet takes for UTF-16 or for no text at all.
    if data.count(0) == 1 and not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.removesuffix(b"\0")
    found = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC,
        exclude_encodings=_LOOK_ALIKES,
        max_bytes=len(data) + 1,
        prefer_superset=True,
        compat_names=False,
    )
    if not found["encoding"]:
        raise ValueError("it is not plain text")
    return data.decode(found["encoding"]), found["encoding"]
