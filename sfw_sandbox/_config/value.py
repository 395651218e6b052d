"""Immutable records. They stand in for frozen dataclasses, whose import takes 25 ms."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from typing_extensions import Self, dataclass_transform
else:

    def dataclass_transform(**options):
        return lambda cls: cls


_CLASSES: dict[str, type[Value]] = {}


@dataclass_transform(frozen_default=True)
class Value:
    """A subclass lists its fields as annotations, with any defaults as class attributes."""

    _fields: tuple[str, ...] = ()
    _required = list[str]()

    def __init_subclass__(cls) -> None:
        cls._fields = (*cls._fields, *cls.__annotations__)
        defaults = {name for base in cls.__mro__ for name in vars(base)}
        cls._required = [name for name in cls._fields if name not in defaults]
        _CLASSES[cls.__name__] = cls

    def __init__(self, *positional: Any, **named: Any) -> None:
        given = dict(zip(self._fields, positional, strict=False), **named)
        if len(given) < len(positional) + len(named):
            raise TypeError(f"{type(self).__name__}() got too many or repeated arguments")
        for name in self._required:
            if name not in given:
                raise TypeError(f"{type(self).__name__}() needs {name!r}")
        if unknown := given.keys() - self._fields:
            raise TypeError(f"{type(self).__name__}() has no field {min(unknown)!r}")
        self.__dict__.update(self._checked(given))

    @classmethod
    def _from_fields(cls, fields: Mapping[str, Any], **parts: Any) -> Self:
        """From a mapping that may hold more, such as a stored record."""
        return cls(**{name: fields[name] for name in cls._fields if name in fields} | parts)

    def _checked(self, given: dict[str, Any]) -> dict[str, Any]:
        """Validate and normalise the fields that were given."""
        return given

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return type(self)(**self.__dict__ | changes)

    def _given(self) -> dict[str, Any]:
        """The fields that were not left to their defaults."""
        return dict(self.__dict__)

    def _asdict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields}

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable; use replace({name}=...)")

    def _compared(self) -> object:
        return self._asdict()

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        return self.__dict__ == other.__dict__ or self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash(tuple(self._asdict().values()))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
        return f"{type(self).__name__}({fields})"


def pack(value: object) -> Any:
    """As data that `marshal` takes, for another process of the same build."""
    if isinstance(value, Value):
        return {None: type(value).__name__} | {k: pack(v) for k, v in value.__dict__.items()}
    return list(map(pack, value)) if isinstance(value, list) else value


def unpack(data: Any) -> Any:
    if isinstance(data, dict) and None in data:
        return _CLASSES[data[None]](**{k: unpack(v) for k, v in data.items() if k})
    return list(map(unpack, data)) if isinstance(data, list) else data
