"""Limits on what a log may hold, far above real use, so that a wrong file is refused quickly."""

from torquefit.errors import InputError

LIMITS = {
    "joints": 256,
    "columns": 20_000,
    "rows": 200_000_000,
    "levels of nesting": 32,
    "bytes in a line": 2**20,
    "bytes of JSON": 2**30,
    "bytes when unpacked": 8 * 2**30,
    "bytes in the columns in use": 32 * 2**30,
}


def check_limit(source: str, count: int, what: str) -> None:
    """Refuse `source` if it has more of `what` than `LIMITS` allows."""
    if count > LIMITS[what]:
        raise InputError(
            f"{source}: has more than the limit of {LIMITS[what]:,} {what}. Check that it is the "
            "right file, or save only the part that you need."
        )
