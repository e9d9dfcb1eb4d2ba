"""The base of every section of a settings file, and errors that name the key."""

import tomllib
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from torquefit.errors import InputError, unknown
from torquefit.files import PathLike, read_text

Vector3 = tuple[float, float, float]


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
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}. Mend the file there.") from None
