"""Turns the bytes of a user's file into text."""

from __future__ import annotations

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
"""Any bytes are Latin-1, so there is always a match."""


def decode_text(data: bytes) -> tuple[str, str]:
    """The text, and the encoding that writes it back as it was."""
    import charset_normalizer

    # With chunk_size=0 the letters are not judged. Logs and diagrams have too few to judge by.
    match = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )[0]
    is_signed = match.bom and match.encoding == "utf_8"
    return str(match), "utf_8_sig" if is_signed else match.encoding
