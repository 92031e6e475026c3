"""Reading and printing procs, channels and blocks."""

import random
import re

import pytest
from support.procs import chan, package, proc, run
from support.random_networks import RandomNetwork

import plait
from plait.dialects.bits.networks import elaborate
from plait.ir import verify

SCOPED = """\
package p

fn twice(x: bits[8]) -> bits[8] {
  ret y: bits[8] = add(x, x)
}

#[initiation_interval(2)]
proc add<from: bits[8] in, to: bits[8] out>(sum: bits[8], init={1}, non_synth={}) {
  chan_interface from(direction=receive, kind=streaming, flow_control=ready_valid, flop_kind=skid)
  chan_interface to(direction=send, kind=streaming)
  t: token = literal(value=token)
  old: bits[8] = state_read(state_element=sum, label="read")
  got: (token, bits[8]) = receive(t, channel=from, pos=[(0,1,2)])
  x: bits[8] = tuple_index(got, index=1)
  y: bits[8] = invoke(x, to_apply=twice)
  new: bits[8] = add(old, y)
  sent: token = send(t, new, channel=to)
  u: () = next_value(state_element=sum, value=new)
}

proc pair<from: bits[8] in, to: bits[8] out>() {
  chan_interface from(direction=receive, kind=streaming)
  chan_interface to(direction=send, kind=streaming)
  chan link(bits[8], id=0, kind=streaming, ops=send_receive,
            flow_control=ready_valid, fifo_depth=3, bypass=false)
  chan_interface link(direction=send, kind=streaming)
  chan_interface link(direction=receive, kind=streaming)
  proc_instantiation first(from, link, proc=add)
  proc_instantiation second(link, to, proc=add)
}

top proc main<in: bits[8] in, out: bits[8] out>() {
  chan_interface in(direction=receive, kind=streaming)
  chan_interface out(direction=send, kind=streaming)
  chan link(bits[8], initial_values={0}, id=1, kind=streaming, ops=send_receive,
            flow_control=ready_valid)
  chan_interface link(direction=send, kind=streaming)
  chan_interface link(direction=receive, kind=streaming)
  proc_instantiation a(in, link, proc=pair)
  proc_instantiation b(link, out, proc=add)
}
"""
BLOCK = """
block wire(a: bits[8], b: bits[8]) {
  // A brace: }
  a: bits[8] = input_port(name=a, id=1)
  b: () = output_port(a, name=b, id=2)
}
"""


def test_each_instance_has_its_own_state_and_channels():
    module = plait.parse(SCOPED)
    network = elaborate(module)
    assert [i.name for i in network.instances] == ["main", "a", "a__first", "a__second", "b"]
    assert [(c.name, c.depth) for c in network.channels[2:]] == [("link", None), ("a__link", 3)]
    assert run(module, 9, **{"in": [1, 2]}) == {"out": [1, 15, 57]}
    assert plait.simulate(module, {"from": ["1"]}, 9, entry="add") == {"to": ["bits[8]:0x3"]}


def test_what_is_printed_reads_back_the_same_and_keeps_the_declarations():
    printed = str(plait.parse(SCOPED))
    assert str(plait.parse(printed)) == printed
    kept = re.findall(r"^ *(?:chan|proc_inst|#).*", SCOPED.replace(",\n" + " " * 12, ", "), re.M)
    assert [line for line in kept if line[:-1] not in printed] == []
    assert "pos=[(0,1,2)]" in printed
    pytest.importorskip("xls").Package.parse_ir(printed).verify()


def test_a_file_saved_on_windows_reads_the_same():
    saved = "\ufeff" + (SCOPED + BLOCK).replace("\n", "\r\n")
    assert str(plait.parse(saved)) == str(plait.parse(SCOPED + BLOCK))


@pytest.mark.parametrize("top", ["proc main", "block wire", "nothing"])
def test_a_function_is_usable_beside_procs_and_blocks(top):
    module = plait.parse((SCOPED + BLOCK).replace("top ", "").replace(top, f"top {top}"))
    assert plait.evaluate(module, ["4"], entry="twice") == "bits[8]:0x8"
    assert "module twice" in plait.verilog(module, entry="twice")
    printed = str(plait.transform(module, "optimize"))
    assert BLOCK.lstrip() in printed
    pytest.importorskip("xls").Package.parse_ir(printed).verify()


def test_a_proc_may_have_the_name_of_a_function():
    module = plait.parse(SCOPED.replace("twice", "add"))
    assert plait.evaluate(module, ["4"], entry="add") == "bits[8]:0x8"
    assert run(plait.parse(str(module)), 9, **{"in": [1]}) == {"out": [1, 15]}


def test_a_proc_is_refused_where_a_function_is_needed():
    module = plait.parse(SCOPED)
    for use in (plait.compile, plait.explain, lambda module: plait.evaluate(module, [])):
        with pytest.raises(plait.PlaitError, match="main is a proc, and this needs a function"):
            use(module)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("y: token = send(t, n, channel=nowhere)", "no channel named nowhere"),
        ("y: token = send(t, n, channel=in)", "cannot send on in"),
        ("y: token = send(t, t, channel=out)", r"out carries bits\[8\], not token"),
        ("y: token = send(n, n, channel=out)", "must be equal"),
        ("y: token = send(t, n, predicate=n, channel=out)", "must be equal"),
        ("y: token = send(t, n)", "needs channel="),
        ("y: (token, bits[9]) = receive(t, channel=in)", r"in carries bits\[8\]"),
        ("y: (token, bits[8]) = receive(t, channel=in, blocking=false)", "must be equal"),
        ("y: bits[8] = receive(t, channel=in)", "must hold a token"),
        ("y: bits[8] = state_read(state_element=t)", "t is not a state element"),
        ("y: bits[9] = state_read(state_element=n)", r"declared as bits\[9\]"),
        ("y: () = next_value(param=t, value=t)", "t is not a state element"),
        ("y: () = next_value(param=n, value=t)", "its next value is token"),
        ("y: () = next_value(value=n)", "either param= or state_element="),
        ("y: () = next_value(param=n, value=n, predicate=n)", r"must be bits\[1\]"),
        ("next (n) y: () = next_value(param=n, value=n)", "two next values"),
        ("next (n, n)", "one value per state element"),
        ("ret y: bits[8] = not(n)", "ret is reserved"),
        ("y: bits[8] = input_port(name=n)", "not an op that a proc can hold"),
        ("proc_instantiation i(proc=p)", "only a proc with an interface"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_node_is_refused_with_its_line(line, message):
    with pytest.raises(plait.PlaitError, match=message) as caught:
        package(chan("in"), chan("out"), proc("p(n: bits[8], init={0})", line))
    assert caught.value.location.line == 6


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("init={1}", "init={}", "no value for sum"),
        ("init={1}", "init={1, 2}", "more initial values"),
        ("fifo_depth=3", "fifo_depth=-3", "cannot be negative"),
        ("fifo_depth=3, ", "", "bypass needs a fifo_depth"),
        ("id=0, kind=streaming", "id=0, kind=single_value", "only a streaming channel"),
        ("id=0, kind=streaming", "id=0", "a channel needs kind="),
        ("flop_kind=skid", "flop_kind=slip", "expected none or flop or skid"),
        ("first(from, link,", "first(from,", "add takes 2 channels, not 1"),
        ("first(from, link,", "first(link, from,", "cannot send on from"),
        ("link(bits[8], id=0", "link(bits[9], id=0", r"link carries bits\[9\]"),
        ("second(", "first(", "first is defined twice"),
        ("proc=pair", "proc=main", "no proc named main"),
        (
            "to(direction=send, kind=streaming",
            "to(direction=send, kind=single_value",
            "to be",
        ),
        ("proc pair<from: bits[8] in, to: bits[8] out>", "proc pair", "all global or all proc-s"),
        ("\nfn twice", f"{chan('c')}fn twice", "all global or all proc-scoped"),
    ],
)
def test_a_bad_declaration_is_refused(old, new, message):
    assert old in SCOPED
    with pytest.raises(plait.PlaitError, match=message):
        plait.parse(SCOPED.replace(old, new, 1))


def test_a_global_channel_needs_both_its_ends():
    with pytest.raises(plait.PlaitError, match="no proc has a receive on c"):
        package(chan("c", "token"), proc("p()", "s: token = send(t, t, channel=c)"))


def test_instances_are_limited():
    child = "proc_instantiation {}(proc=p{})"
    procs = [proc(f"p{i + 1}<>()", child.format("a", i), child.format("b", i)) for i in range(60)]
    with pytest.raises(plait.PlaitError, match="limit of 10,000 proc instances"):
        plait.simulate(package(proc("p0<>()"), *procs), {}, 1)


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_package_is_refused_or_else_sound(seed):
    rng = random.Random(seed)
    text = SCOPED + BLOCK if seed % 2 else RandomNetwork(seed).text()
    tokens = re.findall(r"\s*(?:\w+|\S)", text)
    for _ in range(60):
        damaged, at = list(tokens), rng.randrange(len(tokens))
        like = [t for t in tokens if t[-1].isalnum() == tokens[at][-1].isalnum()]
        span = rng.choice([1, 1, 1, 2, 9, len(tokens)])
        damaged[at : at + span] = rng.choices(like, k=rng.choice([0, 1, 1, 1, 2]))
        try:
            module = plait.parse("".join(damaged))
        except plait.PlaitError as error:
            assert error.location
            continue
        verify(module)
        verify(plait.parse(str(plait.transform(module, "optimize"))))
