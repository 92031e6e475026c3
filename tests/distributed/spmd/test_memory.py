import plait
from plait.distributed.spmd.memory import unfused_peak

T = "tensor<256xf32>"
KIB = 1024


def peak_of(body, results=T):
    return unfused_peak(plait.parse(f"func.func @main(%x: {T}) -> ({results}) {{ {body} }}"))


def test_a_chain_holds_the_argument_and_two_links():
    chain = "".join(f"%v{i + 1} = stablehlo.tanh %v{i} : {T}\n" for i in range(9))
    assert peak_of(f"%v0 = stablehlo.tanh %x : {T}\n {chain} return %v9 : {T}") == 3 * KIB


def test_a_value_lives_until_its_last_use():
    body = f"""
        %a = stablehlo.tanh %x : {T}
        %b = stablehlo.tanh %a : {T}
        %c = stablehlo.tanh %b : {T}
        %d = stablehlo.add %a, %c : {T}
        return %d : {T}"""
    assert peak_of(body) == 4 * KIB


def test_a_repeated_number_takes_room_only_as_a_result():
    ones = f"%a = stablehlo.constant dense<1.0> : {T}\n %b = stablehlo.add %a, %x : {T}\n"
    assert peak_of(f"{ones} return %b : {T}") == 2 * KIB
    assert peak_of(f"{ones} return %a, %b : {T}, {T}", f"{T}, {T}") == 3 * KIB


def test_a_loop_holds_its_state_its_captures_and_its_bodys_values():
    body = f"""
        %a = stablehlo.tanh %x : {T}
        %r = stablehlo.while(%s = %x) : {T}
        cond {{
          %no = stablehlo.constant dense<false> : tensor<i1>
          stablehlo.return %no : tensor<i1>
        }} do {{
          %b = stablehlo.add %s, %a : {T}
          %c = stablehlo.tanh %b : {T}
          stablehlo.return %c : {T}
        }}
        return %r : {T}"""
    assert peak_of(body) == 5 * KIB
