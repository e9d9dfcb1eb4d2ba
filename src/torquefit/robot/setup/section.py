"""The base of every section of a settings file, and errors that name the key."""

import re
import tomllib
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from torquefit.errors import InputError, unknown
from torquefit.files import PathLike, read_text

Vector3 = tuple[float, float, float]

_SLIPS = (
    ("\xa0", "Replace the no-break space with a plain one"),
    ("[“”„‘’]", 'Use straight quotes, as in "name"'),
    (r"\\", "Write a path with /, or put it in single quotes"),
    (r"=\s*-?\d+,\d", "Write decimals with a point"),
)


class Section(BaseModel):
    """An immutable table of settings that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _suggest_nearest_key(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in values:
                if key not in keys and key not in cls.model_fields:
                    raise unknown("key", str(key), keys)
        return values


S = TypeVar("S", bound=BaseModel)


def validate(schema: type[S], values: Mapping[str, Any], source: str) -> S:
    """`values` as a `schema`, or an `InputError` that names `source` and the key."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(str(part) for part in first["loc"])
        place = f"{source}, at {key}" if key else source
        message = first["msg"].removeprefix("Value error, ").rstrip(".")
        scalar = not isinstance(first["input"], Mapping)
        found = f" (found {first['input']!r:.60})" if scalar else ""
        raise InputError(f"{place}: {message}{found}.") from None


def read_toml(path: PathLike) -> dict[str, Any]:
    """The tables of a TOML file."""
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else ""
        remedy = next((fix for mark, fix in _SLIPS if re.search(mark, line)), "Mend the file there")
        shown = f" in {line.strip()[:80]!r}" * bool(line.strip())
        raise InputError(f"{path}: not valid TOML: {error}{shown}. {remedy}.") from None
