"""The encoding of a user's text file."""

from collections.abc import Iterable

import chardet
from chardet.registry import REGISTRY

from torquefit.errors import InputError


def encoding_of(raw: bytes, source: object, words: Iterable[str] = ()) -> str:
    """The codec of a file that begins with `raw`: the one it declares, or else chardet's finding.

    Columns of numbers are no language, so chardet cannot tell their code page. It is then the one
    in which the file has the joint names in `words`, or a unit in degrees.
    """
    text = raw.replace(bytes(8), b"").rstrip(b"\x1a")  # As a power cut, and DOS, leave a file.
    found = chardet.detect_all(
        text, ignore_threshold=True, compat_names=False, max_bytes=len(text) + 1
    )
    names = [each["encoding"] for each in found if each["encoding"]]
    if not names:
        raise InputError(
            f"{source}: is neither text nor a format that torquefit reads. Check that it is the "
            "right file, and save it as text in UTF-8."
        )
    if len(names) == 1:
        return names[0].replace("ascii", "utf-8")
    wanted = [word.casefold() for word in (*words, "[°", "(°") if not word.isascii()]

    def shown(name: str) -> int:
        return sum(map(raw.decode(name, "replace").casefold().__contains__, wanted))

    return max([*sorted(names, key="cp1252".__ne__), *REGISTRY], key=shown)
