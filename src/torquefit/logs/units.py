"""Units in column headers, and their factors to SI."""

import math
import re
import unicodedata

from torquefit.errors import unknown

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0, "d": 86400.0}
_ANGLES = {
    "rad": 1.0, "mrad": 1e-3, "urad": 1e-6, "deg": math.pi / 180, "mdeg": math.pi / 180e3,
    "arcmin": math.pi / 10800, "arcsec": math.pi / 648000, "rev": 2 * math.pi,
}  # fmt: skip
_LENGTHS = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "in": 0.0254}


def _rates(units: dict[str, float], order: int) -> dict[str, float]:
    per = ("", "/s", "/s2", "/s3", "/s4")[order]
    return {name + per: factor for name, factor in units.items()}


FACTORS: dict[str, dict[str, float]] = {
    "time": SECONDS,
    **{f"angle{order}": _rates(_ANGLES, order) for order in range(5)},
    **{f"length{order}": _rates(_LENGTHS, order) for order in range(5)},
    "torque": {
        "nm": 1.0, "knm": 1e3, "meganm": 1e6, "mnm": 1e-3, "ncm": 1e-2, "nmm": 1e-3,
        "lbfft": 1.3558179483314004, "lbfin": 0.1129848290276167,
    },
    "force": {"n": 1.0, "kn": 1e3, "megan": 1e6, "mn": 1e-3, "lbf": 4.4482216152605},
    "current": {"a": 1.0, "ma": 1e-3, "%": 1.0},
    "voltage": {"v": 1.0, "mv": 1e-3},
    "temperature": {"degc": 1.0, "k": 1.0, "degf": 5 / 9},
}  # fmt: skip
FACTORS["angle1"]["rpm"] = math.pi / 30
MASSES = {
    "kg": 1.0, "kgram": 1.0, "kgrams": 1.0, "g": 1e-3, "gram": 1e-3, "grams": 1e-3, "t": 1e3,
    "lb": 0.45359237, "lbs": 0.45359237, "oz": 0.028349523125,
}  # fmt: skip
"""Apart from `FACTORS`, which tells a column's kind by its unit: in a log, g is an acceleration."""
ZEROS = {"k": -273.15, "degf": -160 / 9}

_SPELLINGS = [
    (r"°|º|degrees?|grad", "deg"), (r"radians?", "rad"), (r"revolutions?|turns?", "rev"),
    (r"μ|micro", "u"), (r"milli", "m"), (r"nano", "n"), (r"kilo", "k"),
    (r"(?<!arc)(seconds?|secs?|sek)", "s"), (r"minutes?", "min"), (r"hours?", "h"),
    (r"days?", "d"), (r"newtons?", "n"), (r"met(er|re)s?", "m"), (r"amp(ere)?s?", "a"),
    (r"^(deg/?)?c(elsius)?$", "degc"), (r"kelvin", "k"), (r"volts?", "v"),
    (r"s-([1-4])$", r"/s\1"), (r"/s1$", "/s"),
    (r"/s/s$", "/s2"), (r"(?<=[a-z])-(?=[a-z])", ""), (r"^(rev|1|u)/min$", "rpm"),
]  # fmt: skip
_MEGANEWTON = re.compile(r"MN(?![\W_]*M)")  # In capitals throughout, MNM stands for mNm.
_BRACKETED = re.compile(r"(.*?)[\s_]*[\[({]\s*(?:in\s+)?([^\[\](){}]*?)\s*[\])}]", re.DOTALL)
_SUFFIXED = re.compile(r"(.+?)(?:\s+in\s+|\s*/\s*|\s+)(\S+)")


def canonical(unit: str) -> str:
    """One spelling for a unit: `N·m` gives `nm`, `°/sec²` gives `deg/s2`, and `-` gives ``."""
    text = unicodedata.normalize("NFKC", unit.replace("º", "°")).replace("−", "-")
    text = _MEGANEWTON.sub("megan", text).lower()
    text = re.sub(r"[\s·⋅*^.\[\]()]", "", re.sub(r"[_ ]per[_ ]|_", "/", text))
    for pattern, short in _SPELLINGS:
        text = re.sub(pattern, short, text)
    return "" if text in ("-", "1", "si") else text


def dimension(unit: str) -> str | None:
    """The key of `FACTORS` that holds `unit`, or None."""
    name = canonical(unit)
    return next((key for key, factors in FACTORS.items() if name in factors), None)


def split_header(header: str) -> tuple[str, str]:
    """The name and the unit of `q [deg]`, `q (deg)`, `q in deg` or `q / deg`; `q[1]` has none."""
    text = header.strip()
    if (match := _BRACKETED.fullmatch(text)) and match[1] and not match[2].isdigit():
        return match[1], match[2]
    # A single letter after a space is more often a label ("sensor A") than a unit.
    match = _SUFFIXED.fullmatch(text)
    if match and dimension(match[2]) and (len(match[2]) > 1 or match[2] in "s°"):
        return match[1], match[2]
    return text, ""


def with_unit(name: str, unit: str) -> str:
    """`name [unit]`, unless the name has a unit already or `unit` is none."""
    text = re.sub(r"[\[\](){}\0]", "", unit).strip()
    if text in ("", "1") or split_header(name)[1]:
        return name
    return f"{name} [{text}{'.0' * text.isdigit()}]"  # Digits alone would be an index.


def to_si(unit: str, dimensions: tuple[str, ...], place: str) -> tuple[float, float]:
    """`(factor, zero)` such that the SI value is `factor * value + zero`.

    The unit must be of one of `dimensions`. Temperatures go to degrees Celsius.
    """
    name = canonical(unit)
    kinds = FACTORS | {"mass": MASSES}
    factors = {key: factor for each in dimensions for key, factor in kinds[each].items()}
    if name and name not in factors:
        raise unknown("unit", unit, factors, place)
    return factors.get(name, 1.0), ZEROS.get(name, 0.0)
