"""Writes pydantic.jsonl: schemas from pydantic 2 and from its copy of version 1, each with a valid value.

Run it as: python3 generate.py > pydantic.jsonl
"""

import datetime
import enum
import json
import uuid
from decimal import Decimal
from typing import Annotated, Any, Dict, Generic, List, Literal, NamedTuple, Optional, Set, Tuple, TypeVar, Union

import pydantic
from pydantic import BaseModel, Field, v1

T = TypeVar("T")


class Colour(str, enum.Enum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel, extra="forbid"):
    kind: Literal["dog", "puppy"]
    breed: Optional[str] = None


class City(BaseModel):
    city: str = ""


class Loose(BaseModel, extra="allow"):
    name: str


class Tree(BaseModel):
    children: List[Union["Tree", Cat]] = []


class Page(BaseModel, Generic[T]):
    items: List[T]


class Point(NamedTuple):
    x: int
    y: int = 0


class OldCity(v1.BaseModel):
    city: str


def text(pattern):
    return Annotated[str, Field(pattern=pattern)]


CASES = [
    (pydantic.condecimal(max_digits=5), "123.45"),
    (pydantic.condecimal(max_digits=6, decimal_places=2, gt=0), "1.50"),
    (Decimal, 1.5),
    (pydantic.confloat(ge=0, lt=1, multiple_of=0.25), 0.75),
    (text(r"^.{1,1024}$"), "a"),
    (text(r"^\p{Script=Han}+$"), "漢字"),
    (text(r"^\p{Greek}\pL{1,50}$"), "αβ"),
    (text(r"(?i)^(?P<word>[[:alpha:]]+)\s\-$"), "Ab\u00a0-"),
    (text(r"^[\w\-.]+\@x$"), "a-b@x"),
    (pydantic.ByteSize, "1 KiB"),
    (pydantic.AnyUrl, "https://example.org/"),
    (pydantic.IPvAnyAddress, "127.0.0.1"),
    (pydantic.Json[List[int]], "[1]"),
    (pydantic.JsonValue, {"a": [{"b": None}]}),
    (pydantic.Base64Str, "YQ=="),
    (pydantic.SecretStr, "s"),
    (datetime.timedelta, "PT1S"),
    (uuid.UUID, "123e4567-e89b-12d3-a456-426614174000"),
    (Annotated[int, Field(json_schema_extra={"unit": "ms", "env": "WAIT", "ui": {"widget": "slider"}})], 1),
    (Annotated[dict, Field(json_schema_extra={"ui": {"widget": "editor"}}, deprecated="old")], {"a": 1}),
    (Tuple[int, City], [1, {"city": "a"}]),
    (Tuple[()], []),
    (Point, [1]),
    (Set[Colour], ["red", "blue"]),
    (Dict[Colour, City], {"red": {"city": "a"}}),
    (Dict[text("^a"), int], {"ab": 1}),
    (Literal[1, "a", None], None),
    (Optional[Any], {"a": 1}),
    (Page[Optional[City]], {"items": [None, {"city": "a"}]}),
    (Tree, {"children": [{"children": [{"kind": "cat", "lives": 1}]}]}),
    (Annotated[Union[Cat, Dog], Field(discriminator="kind")], {"kind": "puppy", "breed": "kelpie"}),
    (Union[Dict[str, City], Dict[str, Any]], {"k": {"other": 1}}),
    (Union[List[City], List[Any]], [{"other": 1}]),
    (Union[City, Loose, None], {"name": "a", "other": {"b": 1}}),
]

OLD_CASES = [
    (Tuple[int, OldCity], [1, {"city": "a"}]),
    (Union[OldCity, dict], {"other": 1}),
    (Optional[Colour], "red"),
    (v1.constr(regex=r"^(?=.*\d)(?P<a>\w)\w+\Z"), "a1"),
    (v1.conint(gt=0), 1),
]


def write(schema, value):
    print(json.dumps({"schema": schema, "value": {"field": value}}, ensure_ascii=False, separators=(",", ":")))


for annotation, value in CASES:
    model = pydantic.create_model("Model", field=(annotation, ...))
    model.model_validate({"field": value})
    write(model.model_json_schema(), value)

for annotation, value in OLD_CASES:
    model = v1.create_model("Model", field=(annotation, ...))
    model.parse_obj({"field": value})
    write(model.schema(), value)
