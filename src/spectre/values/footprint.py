"""How much memory values take in Python, judged from their JSON."""

_LIST, _MAP, _EMPTY_MAP, _MEMBER, _TEXT = 88, 184, 64, 40, 50
_SHORT_BYTES, _SHORT_FACTOR = 1_024, 16


def footprint(text: bytes) -> int:
    """About the most bytes that decoding it takes. Punctuation inside strings is counted too, so it errs upward."""
    if len(text) < _SHORT_BYTES:
        return len(text) * _SHORT_FACTOR
    characters = len(text) if text.isascii() else 4 * len(text)  # one wide character widens its whole string
    maps = text.count(b"{") * _MAP - text.count(b"{}") * (_MAP - _EMPTY_MAP)
    return characters + maps + text.count(b"[") * _LIST + text.count(b",") * _MEMBER + text.count(b'"') // 2 * _TEXT
