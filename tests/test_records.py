import pickle
from dataclasses import field, replace

from plait.records import record, unique_record


@record
class Point:
    x: int
    y: int = 0
    note: str = field(default="", compare=False, repr=False)


@record
class Size:
    x: int
    y: int = 0


@unique_record
class Label:
    name: str


def test_records_compare_by_class_and_fields():
    assert {Point(1, 2): "found"}[Point(1, 2, "noted")] == "found"
    assert Point(1, 2) not in (Point(1, 3), Size(1, 2), (1, 2))


def test_a_unique_record_equals_only_itself():
    label = Label("a")
    assert len({label, label, Label("a")}) == 2


def test_records_work_as_dataclasses_do():
    point = pickle.loads(pickle.dumps(replace(Point(1), y=5)))
    assert repr(point) == "Point(x=1, y=5)"
