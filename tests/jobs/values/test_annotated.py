"""Objects of users' classes arrive as themselves, by the annotations of their job, or are refused."""

import enum
import functools
import math
import threading
from collections import Counter, namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, field, make_dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, Optional, Self, TypedDict, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import attrs
import msgspec
import numpy as np
import numpy.typing
import pandas as pd
import pydantic
import pydantic.dataclasses
import pytest
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, RootModel, SecretStr, field_validator
from pydantic.alias_generators import to_camel
from typing_extensions import TypeAliasType

from sched_jobs import InvalidArguments, UnsupportedValue, register_type
from sched_jobs.define.job import make_job
from sched_jobs.values import registered
from sched_protocol.values import pack_call, show_call, unpack, unpack_call

T = TypeVar("T")


class Carrier(enum.Enum):
    POST = "post"
    COURIER = "courier"


class Colour(enum.StrEnum):
    RED = "red"


class Right(enum.Flag):
    READ = 1
    WRITE = 2


class Planet(enum.Enum):
    EARTH = (6.0, 6.4)


@dataclass(frozen=True)
class Cat:
    name: str


@dataclass(frozen=True)
class Dog:
    name: str


@dataclass(kw_only=True, slots=True)
class Parcel:
    weight: float
    pet: Cat | Dog | None = None
    how: Carrier = Carrier.POST
    sent: datetime | None = None
    size: tuple[int, int] = (1, 1)
    path: Path | None = None
    notes: dict[str, Any] = field(default_factory=dict)
    label: str = field(init=False, default="")


@dataclass
class Tree:
    children: list["Tree"]


@dataclass
class Box(Generic[T]):
    content: list[T]


@dataclass
class CatBox(Box[Cat]):
    pass


class Point(NamedTuple):
    x: int
    pet: Cat | None = None


Pair = namedtuple("Pair", "left right")


class Ping(msgspec.Struct, tag=True, rename="camel"):
    sent_at: datetime
    extra: int | msgspec.UnsetType = msgspec.UNSET


class Pong(msgspec.Struct, tag=True, rename="camel"):
    sent_at: datetime


class Row(msgspec.Struct, array_like=True):
    cat: Cat


@attrs.define
class Account:
    _secret: str
    cat: Cat


class Line(BaseModel, frozen=True):
    sku: str
    price: Decimal = Decimal(1)


class Order(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow")

    order_id: int
    token: UUID = Field(default_factory=uuid4)
    lines: list[Line] = []
    how: Carrier = Carrier.POST
    placed: datetime | None = None
    hook: HttpUrl | None = None
    peer: IPv4Address | None = None
    pet: Cat | Dog | None = None
    hidden: int = Field(default=0, exclude=True)


class Strict(BaseModel, strict=True):
    how: Carrier
    size: tuple[int, int]


class Page(BaseModel, Generic[T]):
    items: list[T]


class Created(BaseModel):
    kind: Literal["created"] = "created"


class Deleted(BaseModel):
    kind: Literal["deleted"] = "deleted"


@pydantic.dataclasses.dataclass
class Checked:
    count: int


class Bundle(TypedDict):
    cat: Cat
    count: int


@dataclass
class Doubling:
    count: int

    def __post_init__(self):
        self.count *= 2


class Hashed(BaseModel):
    password: str

    @field_validator("password")
    @classmethod
    def hash(cls, text):
        return f"hash of {text}"


@dataclass
class Stamped:
    id: UUID | None = field(default=None, compare=False)
    others: list[Self] = field(default_factory=list)

    def __post_init__(self):
        self.id = uuid4()
        self.lock = threading.Lock()

    @functools.cached_property
    def short(self):
        return self.id.hex[:4]


class Untidy(BaseModel, use_enum_values=True):
    name: str = None
    nick: str = Field("", min_length=3)
    how: Carrier = Carrier.POST
    tags: list[str] = []
    raw: pydantic.Json[dict] = "{}"
    peer: pydantic.IPvAnyAddress | None = None

    @field_validator("tags", mode="before")
    @classmethod
    def split(cls, text):
        return text.split(",")


@dataclass
class Shadowing:
    cat: "Cat"
    broken: "'Cat' | None" = None
    missing: "Annotated[NotImported[int], Missing(3)]" = 0  # noqa: F821


@dataclass
class Seeded:
    seed: InitVar[int]


@attrs.frozen
class Day:
    day: date = attrs.field(converter=date.fromisoformat)


class Rate(enum.Enum):
    REDUCED = Decimal("0.07")


Lines = RootModel[list[Line]]
Event = Annotated[Created | Deleted, Field(discriminator="kind")]
Pets = TypeAliasType("Pets", list[Cat | Dog])
NOON = datetime(2030, 1, 2, 12, tzinfo=ZoneInfo("Europe/Berlin"))
ORDER = Order(
    orderId=7,
    lines=[Line(sku="a")],
    how="courier",
    placed=NOON,
    hook="https://example.org/a",
    peer="10.0.0.1",
    pet=Dog("Rex"),
    hidden=3,
    gift=True,
)


def signature_for(hint):
    def function(value):
        return value

    function.__annotations__ = {"value": hint, "return": hint}
    return make_job(function, {}).typed_signature


def carry(hint, value, deployed=None):
    call = signature_for(hint).pack_call((value,), {})
    (arrived,), _ = signature_for(deployed or hint).unpack_call(call)
    return arrived


def from_json(hint, value):
    (arrived,), _ = signature_for(hint).unpack_call(pack_call((value,), {}))
    return arrived


@pytest.fixture(autouse=True)
def _forget_registrations():
    yield
    registered.registrations.clear()


CARRIED = [
    (Carrier, Carrier.POST),
    (Colour, Colour.RED),
    (Right, Right.READ | Right.WRITE),
    (Planet, Planet.EARTH),
    (Literal[Carrier.POST], Carrier.POST),
    (Parcel, Parcel(weight=1, pet=Dog("Rex"), sent=NOON, path=Path("a"), notes={"a": {(1, 2)}})),
    (Parcel, Parcel(weight="not as annotated")),
    (Tree, Tree([Tree([]), Tree([Tree([])])])),
    (Box[Cat], Box([Cat("Tom")])),
    (CatBox, CatBox([Cat("Tom")])),
    (Point, Point(1, Cat("Tom"))),
    (Pair, Pair(1, [2])),
    (list[Ping | Pong], [Pong(NOON), Ping(NOON), Ping(NOON, 1)]),
    (Row, Row(Cat("Tom"))),
    (Account, Account("s", Cat("Tom"))),
    (Order, ORDER),
    (Strict, Strict(how=Carrier.POST, size=(1, 2))),
    (Page[Line], Page[Line](items=[Line(sku="a")])),
    (Lines, Lines([Line(sku="a")])),
    (Checked, Checked(1)),
    (list[Event], [Deleted(), Created()]),
    (Bundle, {"cat": Cat("Tom"), "count": 1}),
    (Pets, [Dog("Tom"), Cat("Tom")]),
    (NewType("Tom", Cat), Cat("Tom")),
    (Optional[Cat], None),  # noqa: UP045
    (Cat | Dog, Dog("Rex")),
    (list[Cat] | list[Dog], [Dog("Rex")]),
    (list[Carrier | str], ["post", Carrier.POST]),
    (list[Cat | dict], [{"name": "Tom"}, Cat("Tom")]),
    (list[Cat], [Cat("Tom"), None]),
    (Sequence[Cat], (Cat("Tom"),)),
    (tuple[Cat, int, Dog], (Cat("Tom"), 1, Dog("Rex"))),
    (tuple[Line, ...], (Line(sku="a"), Line(sku="b"))),
    (frozenset[Line], frozenset({Line(sku="a")})),
    (Mapping[Cat, list[Order]], {Cat("Tom"): [ORDER]}),
    (Doubling, Doubling(1)),
    (Seeded, Seeded(1)),
    (Day, Day("2030-01-02")),
    (Stamped, Stamped(others=[Stamped()])),
    (Hashed, Hashed(password="a")),
    (Untidy, Untidy(tags="a,b", raw='{"a": 1}', peer="::1")),
    (HttpUrl, HttpUrl("https://example.org")),
    (Shadowing, Shadowing(Cat("Tom"))),
    (list[Colour], [Colour.RED, "red", {"a": 1}]),
    (list[Cat], [Cat("Tom"), {"name": "Tim"}]),
    ("Mapping[str, Iterable[Cat]]", {"a": [Cat("Tom")]}),
    (TypeVar("Pet", Cat, Dog), Dog("Rex")),
    (Counter[Carrier], Counter([Carrier.POST] * 2)),
]


@pytest.mark.parametrize(("hint", "value"), CARRIED, ids=lambda each: type(each).__name__)
def test_an_annotated_value_arrives_as_itself_both_ways(hint, value):
    signature = signature_for(hint)
    call = signature.pack_call((), {"value": value})

    for arrived in carry(hint, value), signature.unpack_call(call)[1]["value"]:
        assert (arrived, repr(arrived)) == (value, repr(value))
    assert repr(signature.unpack_result(signature.pack_result(value))) == repr(value)
    assert "cannot unpack" not in show_call(call, 1000)


def test_what_is_stored_reads_as_plain_data():
    call = signature_for(list[Parcel | Line]).pack_call(
        ([Parcel(weight=2, pet=Cat("Tom")), Line(sku="a")],), {}
    )

    ((parcel, line),), _ = unpack_call(call)

    assert (type(parcel), parcel["pet"], parcel["how"]) == (dict, {"name": "Tom"}, "post")
    assert line == {"sku": "a", "price": Decimal(1)}
    assert unpack(signature_for(Point).pack_result(Point(1))) == {"x": 1, "pet": None}


def test_a_model_remembers_which_fields_were_set():
    arrived = carry(Order, Order(orderId=1, lines=[Line(sku="a")]))

    assert arrived.model_dump(exclude_unset=True) == {"order_id": 1, "lines": [{"sku": "a"}]}


def test_a_field_that_the_constructor_does_not_take_arrives_too():
    parcel = Parcel(weight=1)
    parcel.label = "fragile"

    assert carry(Parcel, parcel).label == "fragile"


def test_nan_and_a_class_without_equality_are_no_obstacle():
    @dataclass(eq=False)
    class Reading:
        value: float

    assert math.isnan(carry(Parcel, Parcel(weight=math.nan)).weight)
    assert carry(list[Reading], [Reading(np.float32(0.5))])[0].value == 0.5


def test_two_classes_of_one_name_are_told_apart():
    other = enum.Enum("Carrier", {"POST": "post"}, module="elsewhere")

    both = [other.POST, Carrier.POST]

    assert carry(list[Carrier | other], both, deployed=list[other | Carrier]) == both


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (int, "5"),
        (list[int], (1, "a")),
        (datetime, "2030-01-01"),
        (Carrier, "post"),
        (Carrier, "pigeon"),
        (Cat, {"name": "Tom"}),
        (Order, {"no": "such field"}),
        (list[Cat], [7]),
        ("NotImported", {"a": 1}),
        ("not even Python", 1),
        (42, 1),
        ([Cat], [1]),
    ],
)
def test_plain_data_arrives_as_it_was_sent_whatever_the_annotation(hint, value):
    assert repr(carry(hint, value)) == repr(value)
    assert repr(signature_for(hint).unpack_result(signature_for(hint).pack_result(value))) == repr(value)


@dataclass
class Scaled:
    count: int
    factor: InitVar[int] = 1

    def __post_init__(self, factor):
        self.scale = factor


class Cart:
    def __init__(self):
        self.items = []


@dataclass
class Basket:
    def __post_init__(self):
        self.cart = Cart()


def filled_basket():
    basket = Basket()
    basket.cart.items.append("milk")
    return basket


class Login(BaseModel):
    password: SecretStr


class Private(BaseModel):
    _cache: int = 0


def with_private_state():
    value = Private()
    value._cache = 1
    return value


@dataclass(frozen=True)
class Tiger(Cat):
    pass


@pytest.mark.parametrize(
    ("hint", "value", "advice"),
    [
        (Any, Cat("Tom"), "annotation names Cat"),
        (dict, ORDER, "annotation names Order"),
        (Cat, Tiger("Tom"), "annotation names Tiger"),
        (Cat, Dog("Rex"), "annotation names Dog"),
        (list[Cat], Cat("Tom"), "expected list, got Cat"),
        (Parcel, Parcel(weight=1, notes={"pet": Cat("Tom")}), "Cat would arrive changed"),
        (Parcel, Parcel(weight=1, notes={"a": print}), r"at \['notes'\]\['a'\].*register_type"),
        (Scaled, Scaled(1, factor=7), "Scaled.scale would arrive changed"),
        (Basket, filled_basket(), "Basket.cart would arrive changed"),
        (Login, Login(password="hunter2"), "look the secret up"),
        (Private, with_private_state(), "Private._cache would arrive changed"),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_what_would_not_arrive_equal_is_refused_with_advice(hint, value, advice):
    with pytest.raises(UnsupportedValue, match=f"cannot carry argument 'value'.*{advice}") as refusal:
        carry(hint, value)

    assert "hunter2" not in str(refusal.value)


def test_the_limits_hold_for_objects_too():
    cycle = Tree([])
    cycle.children.append(cycle)
    deep = doubling = Tree([])
    for _ in range(200):
        deep = Tree([deep])
    for _ in range(30):
        doubling = Tree([doubling, doubling])

    for value, cause in (cycle, "contains itself"), (deep, "nested"), (doubling, "16 MiB"):
        with pytest.raises(UnsupportedValue, match=cause):
            carry(Tree, value)


@pytest.mark.parametrize(
    ("hint", "data", "value"),
    [
        (Carrier, "post", Carrier.POST),
        (Planet, [6.0, 6.4], Planet.EARTH),
        (Rate, "0.07", Rate.REDUCED),
        (
            Parcel,
            {"weight": 1, "sent": "2030-01-02T00:00:00Z", "size": [2, 3], "path": "a", "how": "courier"},
            Parcel(
                weight=1.0,
                sent=datetime(2030, 1, 2, tzinfo=UTC),
                size=(2, 3),
                path=Path("a"),
                how=Carrier.COURIER,
            ),
        ),
        (Point, [1, {"name": "Tom"}], Point(1, Cat("Tom"))),
        (Point, {"x": 1}, Point(1)),
        (
            Ping | Pong,
            {"type": "Pong", "sentAt": "2030-01-02T00:00:00Z"},
            Pong(datetime(2030, 1, 2, tzinfo=UTC)),
        ),
        (Row, [{"name": "Tom"}], Row(Cat("Tom"))),
        (Strict, {"how": "post", "size": [1, 2]}, Strict(how=Carrier.POST, size=(1, 2))),
        (list[Event], [{"kind": "deleted"}], [Deleted()]),
        (tuple[Line, ...], [{"sku": "a", "price": "1.50"}], (Line(sku="a", price=Decimal("1.50")),)),
        (dict[int, Cat], {"1": {"name": "Tom"}}, {1: Cat("Tom")}),
        (set[Carrier], ["post"], {Carrier.POST}),
        (Carrier | str, "post", "post"),
        (Line | Order, {"sku": "a"}, Line(sku="a")),
        (Created | Line, {"sku": "a"}, Line(sku="a")),
        (Shadowing, {"cat": {"name": "Tom"}, "missing": [1]}, Shadowing(Cat("Tom"), missing=[1])),
        (Cat | None, None, None),
        (Cat, 7, 7),
        (list[Cat], [7], [7]),
        (datetime, "2030-01-02T00:00:00Z", "2030-01-02T00:00:00Z"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_json_is_rebuilt_where_it_is_meant_for_a_class(hint, data, value):
    assert repr(from_json(hint, data)) == repr(value)


def test_json_may_name_a_models_fields_by_name_or_alias():
    assert from_json(Order, {"orderId": 1}).order_id == from_json(Order, {"order_id": 1}).order_id == 1


@pytest.mark.parametrize(
    ("hint", "data", "cause"),
    [
        (Carrier, "pigeon", "'pigeon' is not a valid Carrier"),
        (Parcel, {}, "weight"),
        (Parcel, {"weight": "much"}, r"at \['weight'\]: Expected `float`"),
        (Parcel, {"weight": 1, "hwo": "courier"}, "no field 'hwo'"),
        (list[Order] | None, [{"orderId": 1, "lines": [{}]}], r"at \[0\]: lines.0.sku: Field required"),
        (list[Cat], [None, {"name": "Tom"}], r"at \[0\]: expected Cat"),
        (Point, [1, None, 3], "has 2 fields"),
    ],
)
def test_json_that_is_wrong_for_its_class_does_not_fit(hint, data, cause):
    with pytest.raises(InvalidArguments, match=f"argument 'value'.*{cause}"):
        from_json(hint, data)


def declare(name, base, **fields):
    """A class as some release declares it. A field is its annotation, or that and its default."""
    if base is BaseModel:
        return pydantic.create_model(name, **fields)
    return make_dataclass(name, [(key, *f) if type(f) is tuple else (key, f) for key, f in fields.items()])


@pytest.mark.parametrize("base", [BaseModel, object])
def test_a_deploy_may_rename_a_class_or_change_it_in_ways_that_its_data_still_fits(base):
    old = declare("Old", base, how=str, note=(str, None))
    value = old(how="post")

    assert carry(old, value, declare("New", base, how=Carrier, note=(str | None, None))).how is Carrier.POST
    assert carry(old, value, declare("Old", base, how=str, note=(Any, None), lives=(int, 9))).lives == 9
    assert carry(old, value, declare("Old", base, how=str)).how == "post"
    assert carry(old, value, dict) == {"how": "post", "note": None}
    assert carry(dict, {"how": "post"}, old) == value
    with pytest.raises(InvalidArguments, match="how"):
        carry(old, value, declare("Old", base, how=int))
    with pytest.raises(InvalidArguments, match="'way' in place of 'how'"):
        carry(old, value, declare("Old", base, way=(str, "by air"), note=(str, None)))


def test_a_deploy_runs_no_validator_a_second_time_and_checks_only_the_fields_that_it_changes():
    cents = Annotated[int, pydantic.AfterValidator(lambda euros: euros * 100)]
    old = declare("Pay", BaseModel, cents=cents, raw=pydantic.Json[dict], count=Optional[int])  # noqa: UP045
    sent = old(cents=5, raw="{}", count=0)

    def deploy(**changes):
        fields = {"cents": cents, "raw": pydantic.Json[dict], "count": int | None} | changes
        return carry(old, sent, declare("Pay", BaseModel, **fields)).model_dump()

    assert deploy(note=(str, "")) == {"cents": 500, "raw": {}, "count": 0, "note": ""}
    assert deploy(cents=Annotated[cents, Field(gt=0)])["cents"] == 500
    with pytest.raises(InvalidArguments, match="count: Input should be greater than 0"):
        deploy(count=pydantic.PositiveInt)
    with pytest.raises(InvalidArguments, match="note: Field required"):
        deploy(note=str)


def test_a_field_that_was_not_as_annotated_still_fits_when_its_class_gains_another():
    old = declare("Address", object, zip=int)

    assert carry(old, old(None), declare("Address", object, zip=int, country=(str, ""))).zip is None


def test_a_deploy_never_turns_an_object_into_another_class():
    charge, refund = (declare(name, object, id=int) for name in ("Charge", "Refund"))

    with pytest.raises(InvalidArguments, match="expected Charge, got Refund"):
        carry(charge | refund, refund(1), deployed=charge)
    with pytest.raises(InvalidArguments, match="expected Dog, got Cat"):
        carry(Cat, Cat("Tom"), deployed=Dog)


def test_a_str_enum_in_a_place_for_text_arrives_as_text_even_if_another_place_names_it():
    assert repr(carry(tuple[Colour, str], (Colour.RED, Colour.RED))) == "(<Colour.RED: 'red'>, 'red')"


def test_a_generic_model_need_not_be_given_its_parameter():
    assert carry(Page[Line], Page(items=[Line(sku="a")])) == Page[Line](items=[Line(sku="a")])


def test_a_validator_that_goes_by_the_time_does_not_hold_a_run():
    reminder = declare("Reminder", BaseModel, at=pydantic.FutureDatetime)
    overdue = reminder.model_construct(at=datetime(2000, 1, 1))

    assert carry(reminder, overdue) == overdue


def test_a_frozen_object_in_a_set_leaves_the_rest_of_the_plain_data_alone():
    call = signature_for(tuple[Dog, frozenset[Cat]]).pack_call(((Dog("Rex"), frozenset({Cat("Tom")})),), {})

    assert unpack_call(call)[0] == [({"name": "Rex"}, {(("name", "Tom"),)})]


@pytest.mark.parametrize("deployed", [int, Parcel, Line, Carrier, list[Cat]])
def test_a_deploy_that_wants_another_type_does_not_fit(deployed):
    with pytest.raises(InvalidArguments, match="argument 'value'"):
        carry(Cat, Cat("Tom"), deployed=deployed)


def test_annotations_reach_every_kind_of_parameter_through_decorators():
    def function(first: "Cat", /, second: "Dog | NotImported", *more: Carrier, only: Point, **rest: Line):  # noqa: F821
        pass

    signature = make_job(functools.wraps(function)(lambda *a, **k: None), {}).typed_signature
    args = Cat("Tom"), Dog("Rex"), Carrier.POST, Carrier.COURIER
    kwargs = {"only": Point(1), "first": Line(sku="a")}

    assert repr(signature.unpack_call(signature.pack_call(args, kwargs))) == repr(([*args], kwargs))


def test_where_a_decorator_supplies_arguments_only_keywords_are_rebuilt():
    def function(session: Dog, cat: Cat):
        pass

    signature = make_job(function, {"check_arguments": False}).typed_signature

    assert signature.unpack_call(signature.pack_call((), {"cat": Cat("Tom")}))[1] == {"cat": Cat("Tom")}
    assert signature.unpack_call(pack_call(({"name": "Tom"},), {}))[0] == [{"name": "Tom"}]


def test_a_registered_type_travels_wherever_it_is_annotated():
    @dataclass
    class Report:
        table: pd.DataFrame

    table = pd.DataFrame({"a": [1, 2], "b": [0.5, None]})
    signature = signature_for(list[Report])
    with pytest.raises(UnsupportedValue, match="register_type"):
        signature.pack_call(([Report(table)],), {})

    register_type(pd.DataFrame, encode=lambda frame: frame.to_dict("list"), decode=pd.DataFrame)

    ([report],), _ = signature.unpack_call(signature.pack_call(([Report(table)],), {}))
    assert report.table.equals(table)
    assert from_json(pd.DataFrame, {"a": [1]}).equals(pd.DataFrame({"a": [1]}))
    with pytest.raises(UnsupportedValue, match="annotate"):
        carry(Any, table)


def test_a_registered_type_serves_a_generic_annotation_and_a_models_field():
    register_type(np.ndarray, encode=np.ndarray.tolist, decode=np.array)
    register_type(SecretStr, encode=SecretStr.get_secret_value, decode=SecretStr)

    assert carry(np.typing.NDArray[np.int64], np.arange(3)).tolist() == [0, 1, 2]
    assert carry(Login, Login(password="a")).password.get_secret_value() == "a"


def test_registered_functions_that_lose_something_or_raise_are_caught_at_the_enqueue():
    register_type(complex, encode=lambda number: number.real, decode=complex)
    register_type(range, encode=lambda _: 1 / 0, decode=range)

    assert carry(complex, 2 + 0j) == 2
    with pytest.raises(UnsupportedValue, match="complex would arrive changed"):
        carry(complex, 2 + 1j)
    with pytest.raises(UnsupportedValue, match="ZeroDivisionError"):
        carry(range, range(1))


@pytest.mark.parametrize("cls", [dict, datetime, "Order", list[int]])
def test_only_a_class_that_is_not_carried_yet_can_be_registered(cls):
    with pytest.raises((TypeError, ValueError), match=r"carried already|takes a class"):
        register_type(cls, encode=str, decode=str)
