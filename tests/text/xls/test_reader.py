"""Reading and printing XLS packages."""

import re

import pytest
from support.circuits import function_of, fuzz

import plait
from plait.dialects import bits
from plait.text.xls.syntax import SYNTAX

PACKAGE = '''\
package demo

file_number 0 "demo.x"

#[ffi_proto("""code_template: "outside {fn} (.in({x}[0]));"
""")]
fn step(i: bits[4], total: bits[8], x: bits[8]) -> bits[8] {
  ret add.3: bits[8] = add(total, x, pos=[(0,1,2),(0,3,4)])
}

top fn main(tkn: token, x: bits[8], s: bits[2]) -> bits[8] {
  table: (bits[8][2], token, ()) = literal(value=([1, 255], token, ()))
  total: bits[8] = counted_for(x, trip_count=3, stride=2, body=step, invariant_args=[x])
  chosen: bits[8] = sel(s, cases=[x, total], default=x)
  low: bits[1] = bit_slice(chosen, start=0, width=1)
  assert.9: token = assert(tkn, low, message="a \\"quoted\\" \\\\ é\\n", label="odd")
  trace.10: token = trace(assert.9, low, format="{{{:x}}}", data_operands=[x], verbosity=1)
  ret same: bits[8] = identity(x)
}
'''


def without_ids(text):
    return re.sub(r",? id=\d+", "", text)


def test_every_node_is_printed_with_its_own_id():
    printed = str(plait.parse(PACKAGE))
    ids = re.findall(r"id=(\d+)", printed)
    assert len(set(ids)) == len(ids) == 6 + printed.count(" = ")
    assert re.findall(r"\.(\d+):", printed) == re.findall(r"\.\d+:.*id=(\d+)", printed)


def test_a_package_prints_as_it_was_read_and_xls_accepts_it():
    printed = str(plait.parse(PACKAGE))
    assert without_ids(printed) == PACKAGE
    pytest.importorskip("xls").Package.parse_ir(printed).verify()


def test_line_ends_tabs_comments_and_ids_change_nothing():
    saved = PACKAGE.replace("\n  ", " // Note.\n\t").replace("\n", "\r\n")
    saved = saved.replace("s: bits[2]", "s: bits[2] id=70").replace("width=1", "width=1, id=71")
    assert str(plait.parse("\ufeff" + saved)) == str(plait.parse(PACKAGE))


def test_a_foreign_function_survives_the_optimiser_and_runs_as_its_model():
    called = "counted_for(x, trip_count=3, stride=2, body=step, invariant_args=[x])"
    text = PACKAGE.replace(called, "invoke(i, x, x, to_apply=step)").replace("y(x)", "y(total)")
    module = plait.transform(
        plait.parse(text.replace("s: bits[2]", "s: bits[2], i: bits[4]")), "optimize"
    )
    assert module.functions["step"].attributes["foreign"] == "outside {fn} (.in({x}[0]));"
    assert "to_apply=step" in str(module)
    assert plait.evaluate(module, ["token", "3", "0", "0"]) == "bits[8]:0x6"


def test_a_parameter_can_be_returned():
    module = function_of("x: bits[3]", "x: bits[3] = param(name=x)")
    assert plait.evaluate(plait.parse(str(module)), ["5"], backend="interpreter") == "bits[3]:0x5"


def test_every_op_has_a_syntax():
    assert set(SYNTAX) == {*bits.OPS.values(), *bits.TRANSFERS}


@pytest.mark.parametrize("seed", range(20))
def test_xls_agrees_on_random_functions(seed):
    fuzz(seed, "xls")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y: bits[8] = not(z)", "z is not defined"),
        ("x: bits[8] = not(x)", "x is defined twice"),
        ("y: bits[9] = not(x)", r"declared as bits\[9\], but is bits\[8\]"),
        ("y: bits[8] = add(x, s)", "must be equal"),
        ("y: bits[8] = add(x)", "takes 2 operands"),
        ("y: bits[8] = receive(x)", "receive is not an op"),
        ("y: bits[8] = literal(value=256)", "does not fit"),
        ("y: bits[8] = literal(value=-129)", "does not fit"),
        ("y: bits[8] = literal(value=12z)", "cannot read"),
        ("y: bits[8][2] = literal(value=[1])", "element 1"),
        ("y: bits[8] = literal()", "needs value="),
        ("y: bits[8] = not(x, colour=1)", "not colour"),
        ("y: bits[4] = bit_slice(x, start=5, width=4)", "do not fit"),
        ("y: bits[4] = bit_slice(x, start=-1, width=4)", "negative"),
        ("y: bits[8] = sel(s, cases=[x, x])", "default"),
        ("y: bits[8] = sel(s, cases=[x, x, x, x], default=x)", "cannot choose"),
        ("y: bits[8] = sel(s, x, cases=[x], default=x)", "before its keywords"),
        ("y: bits[8] = one_hot_sel(s, cases=[x])", "one case for each bit"),
        ("y: bits[5] = decode(s, width=5)", "cannot name"),
        ("y: bits[8] = array_index(x, indices=[s])", "expected an array"),
        ("y: bits[8] = invoke(x, to_apply=main)", "no function named main"),
        ("y: bits[8] = invoke(s, to_apply=body)", "is called as"),
        ("y: bits[8] = counted_for(x, trip_count=5, body=body)", "at least 3 bits"),
        ('y: token = trace(t, c, format="{} {}", data_operands=[x])', "placeholder"),
        ("y: bits[8][0] = array()", "at least 1"),
        ("y: bits[99999999999] = literal(value=0)", "limit"),
        ("y: ()[99999][99999] = literal(value=0)", "limit"),
        (f"y: bits[1]{'[1]' * 5000} = literal(value=0)", "nesting"),
        (f"y: {'(' * 5000} = tuple()", "nesting"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_op_is_refused_with_its_line(line, message):
    body = "fn body(i: bits[2], x: bits[8]) -> bits[8] { ret y: bits[8] = not(x) }"
    head = "top fn main(x: bits[8], s: bits[2], t: token, c: bits[1]) -> bits[8] {"
    with pytest.raises(plait.PlaitError, match=message) as caught:
        plait.parse(f"package p\n{body}\n{head}\n  {line}\n  ret z: bits[8] = not(x)\n}}")
    assert caught.value.location.line == 4


def test_a_file_cut_short_anywhere_is_an_error():
    for end in range(PACKAGE.index("top fn") + 1, len(PACKAGE) - 2, 3):
        with pytest.raises(plait.PlaitError):
            plait.parse(PACKAGE[:end])


def test_calls_nest_only_so_deep():
    text = "package p\nfn f0() -> () { ret y: () = tuple() }\n"
    text += "".join(
        f"fn f{i + 1}() -> () {{ ret y: () = invoke(to_apply=f{i}) }}\n" for i in range(99)
    )
    with pytest.raises(plait.PlaitError, match="nest deeper"):
        plait.parse(text)


def test_a_parameter_keeps_its_name_when_another_is_respelled():
    text = "fn f(x.1: bits[2], x_1: bits[2]) -> bits[2] { ret y: bits[2] = sub(x.1, x_1) }"
    assert "sub(x_1__1, x_1, " in str(plait.parse(text))
