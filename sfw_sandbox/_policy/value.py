"""Immutable records that act like frozen dataclasses, without the 25 ms import of those."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from typing_extensions import Self, dataclass_transform
else:

    def dataclass_transform(**options):
        return lambda cls: cls


class _DataclassFields:
    """Lets `dataclasses.replace` and `asdict` work; their caller has paid for the import."""

    def __get__(self, instance: object, owner: type[Value]) -> Any:
        import dataclasses

        twin: Any = dataclasses.make_dataclass(owner.__name__, owner._fields)
        return twin.__dataclass_fields__


@dataclass_transform(frozen_default=True)
class Value:
    """A subclass lists its fields as annotations, with any defaults as class attributes."""

    _fields: tuple[str, ...] = ()
    __dataclass_fields__ = _DataclassFields()

    def __init_subclass__(cls) -> None:
        cls._fields = (*cls._fields, *cls.__annotations__)

    def __init__(self, *positional: Any, **named: Any) -> None:
        given = dict(zip(self._fields, positional, strict=False), **named)
        if len(given) < len(positional) + len(named):
            raise TypeError(f"{type(self).__name__}() got too many or repeated arguments")
        for name in given:
            if name not in self._fields:
                raise TypeError(f"{type(self).__name__}() has no field {name!r}")
        for name in self._fields:
            if name not in given and not hasattr(type(self), name):
                raise TypeError(f"{type(self).__name__}() needs {name!r}")
        self.__dict__.update(self._checked(given))

    def _checked(self, given: dict[str, Any]) -> dict[str, Any]:
        """Validate and normalise the fields that were given."""
        return given

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return type(self)(**{**self.__dict__, **changes})

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable; use replace({name}=...)")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._asdict() == other._asdict()

    def __hash__(self) -> int:
        return hash(tuple(self._asdict().values()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{type(self).__name__}({fields})"
