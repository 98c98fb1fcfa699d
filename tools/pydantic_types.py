"""Ordinary types of pydantic's, each with a value of it."""

import dataclasses
import datetime as dt
import decimal
import enum
import fractions
import ipaddress
import pathlib
import re
import uuid
from collections import deque
from typing import Annotated, Any, Literal, NamedTuple

import pydantic as p
from typing_extensions import TypedDict


class Color(enum.StrEnum):
    RED = "red"
    GREEN = "green"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Cat(p.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(p.BaseModel):
    kind: Literal["dog"]
    tricks: list[str]


class Tree(p.BaseModel):
    name: str
    children: list["Tree"] = []


class Closed(p.BaseModel):
    model_config = p.ConfigDict(extra="forbid")
    user_name: str = p.Field(alias="userName", description="Who", examples=["ada"])


class Open(p.BaseModel):
    model_config = p.ConfigDict(extra="allow")
    id: int


class Point(NamedTuple):
    x: float
    y: float


class Options(TypedDict, total=False):
    depth: int
    verbose: bool


@dataclasses.dataclass
class Range:
    low: int
    high: int | None = None


class Order(p.BaseModel):
    id: uuid.UUID
    placed: dt.datetime
    buyer: p.EmailStr
    total: decimal.Decimal
    tags: set[str] = set()
    note: str | None = None


def field(kind: object, **rules: object) -> object:
    return Annotated[kind, p.Field(**rules)]


UUID = "123e4567-e89b-42d3-a456-426614174000"
MOMENT = "2026-03-04T05:06:07Z"
ORDER = {"id": UUID, "placed": MOMENT, "buyer": "ada@example.org", "total": "9.5", "tags": ["a"]}

TYPES: dict[str, tuple[object, object]] = {
    "str": (str, "Zürich"),
    "int": (int, -7),
    "float": (float, 1.5e-7),
    "bool": (bool, True),
    "None": (None, None),
    "Any": (Any, {"a": [1]}),
    "bytes": (bytes, "abc"),
    "complex": (complex, "1+2j"),
    "Decimal": (decimal.Decimal, "-12.50"),
    "money": (field(decimal.Decimal, max_digits=8, decimal_places=2), "19.99"),
    "positive Decimal": (field(decimal.Decimal, gt=0), "0.5"),
    "Fraction": (fractions.Fraction, "1/3"),
    "date": (dt.date, "2024-02-29"),
    "time": (dt.time, "05:06:07Z"),
    "datetime": (dt.datetime, MOMENT),
    "timedelta": (dt.timedelta, "P1DT2H"),
    "AwareDatetime": (p.AwareDatetime, "2026-03-04T05:06:07.5+01:00"),
    "UUID": (uuid.UUID, UUID),
    "UUID4": (p.UUID4, UUID),
    "Path": (pathlib.Path, "/tmp/a b.txt"),
    "Pattern": (re.Pattern[str], r"^\d{3}-[a-z]+$"),
    "EmailStr": (p.EmailStr, "a.b+c@example.org"),
    "NameEmail": (p.NameEmail, "Ada <ada@example.org>"),
    "AnyUrl": (p.AnyUrl, "ftp://example.org/a"),
    "HttpUrl": (p.HttpUrl, "https://example.org:8443/a?b=c"),
    "RedisDsn": (p.RedisDsn, "redis://me:pw@localhost:16379/0"),
    "IPv4Address": (ipaddress.IPv4Address, "192.0.2.1"),
    "IPv6Address": (ipaddress.IPv6Address, "2001:db8::1"),
    "IPv4Network": (ipaddress.IPv4Network, "192.0.2.0/24"),
    "IPv4Interface": (ipaddress.IPv4Interface, "192.0.2.1/24"),
    "IPvAnyAddress": (p.IPvAnyAddress, "192.0.2.1"),
    "SecretStr": (p.SecretStr, "hunter2"),
    "Base64Bytes": (p.Base64Bytes, "YQ=="),
    "ByteSize": (p.ByteSize, "10 MB"),
    "JsonValue": (p.JsonValue, [1, "a"]),
    "PositiveInt": (p.PositiveInt, 3),
    "NegativeFloat": (p.NegativeFloat, -0.25),
    "learning rate": (field(float, gt=0, le=1), 1e-05),
    "percent": (field(int, ge=0, le=100, multiple_of=5), 35),
    "half stars": (field(float, ge=0, le=5, multiple_of=0.5), 3.5),
    "short str": (field(str, min_length=1, max_length=20), "Ada"),
    "slug": (field(str, pattern=r"^[a-z0-9]+(?:-[a-z0-9]+)*$"), "a-1"),
    "phone": (field(str, pattern=r"^\+?[1-9]\d{1,14}$"), "+41441234567"),
    "password": (field(str, pattern=re.compile(r"^(?=.*[A-Z])(?=.*\d).{8,}$")), "Hunter222"),
    "extra keywords": (field(str, json_schema_extra={"placeholder": "a", "format": "textarea"}), "a"),
    "deprecated": (field(int, deprecated=True), 1),
    "Literal": (Literal["a", "b", 3, None], 3),
    "StrEnum": (Color, "green"),
    "IntEnum": (Level, 2),
    "Optional": (int | None, None),
    "union": (int | str | list[int], [1]),
    "list": (list[int], [1, 1]),
    "bare list": (list, [1, "a"]),
    "bounded list": (field(list[str], min_length=1, max_length=3), ["a"]),
    "matrix": (list[list[float]], [[1.0], []]),
    "deque": (deque[int], [1]),
    "tuple": (tuple[int, str], [1, "a"]),
    "open tuple": (tuple[int, ...], [1, 2]),
    "empty tuple": (tuple[()], []),
    "set of str": (set[str], ["b", "a"]),
    "set of int": (set[int], [2, 1]),
    "set of float": (set[float], [2.5, 1.0]),
    "set of enum": (set[Color], ["green", "red"]),
    "set of date": (set[dt.date], ["2024-02-29", "2024-02-28"]),
    "frozenset of UUID": (frozenset[uuid.UUID], [UUID]),
    "set of tuple": (set[tuple[int, int]], [[1, 2]]),
    "bounded set": (field(set[str], min_length=2, max_length=3), ["b", "a"]),
    "dict": (dict[str, int], {"a": 1}),
    "dict of Any": (dict[str, Any], {"a": {"b": None}}),
    "dict by enum": (dict[Color, int], {"green": 1}),
    "dict by UUID": (dict[uuid.UUID, str], {UUID: "a"}),
    "dict by pattern": (dict[Annotated[str, p.Field(pattern="^x-")], int], {"x-a": 1}),
    "dict that is not empty": (field(dict[str, str], min_length=1), {"a": "b"}),
    "NamedTuple": (Point, [1.5, 2.0]),
    "TypedDict": (Options, {"verbose": True, "depth": 2}),
    "dataclass": (Range, {"high": 8, "low": 3}),
    "union of models": (Cat | Dog, {"kind": "dog", "tricks": []}),
    "tagged union": (field(Cat | Dog, discriminator="kind"), {"kind": "cat", "lives": 3}),
    "list of models": (list[Cat], [{"lives": 3}]),
    "recursive model": (Tree, {"name": "a", "children": [{"name": "b"}]}),
    "closed model": (Closed, {"userName": "ada"}),
    "open model": (Open, {"id": 1, "more": [2]}),
    "order": (Order, ORDER),
}

# A tool's arguments or a reply's format is a model, so each type is the one field of one.
MODELS: dict[str, type[p.BaseModel]] = {
    name: p.create_model("Answer", value=(kind, ...)) for name, (kind, _) in TYPES.items()
}
