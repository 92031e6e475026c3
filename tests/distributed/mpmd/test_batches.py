"""Cutting a batch changes neither the loss, the metrics nor the gradients, or it is refused."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plait
import plait.numpy as xp
from plait import P, nn
from plait import collectives as cc
from plait.frontend.tracing.trees import flatten

ROWS, WIDTH = 7, 4
NUMBERS = np.random.default_rng(0)
PARAMS = list(NUMBERS.normal(0, 0.5, (3, WIDTH, WIDTH)))
KEY, MESH = plait.random.key(1), plait.Mesh({"d": 2})


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "interpreter")


def dense(w, h):
    return xp.tanh(h @ w)


def squared_error(h, y):
    return xp.mean((h - y) ** 2)


def check(middle=dense, loss=squared_error, first=dense, rows=ROWS, **options):
    layers, (x, y) = [first, middle, dense], np.random.default_rng(1).normal(size=(2, rows, WIDTH))

    def whole(params, h, y):
        for layer, own in zip(layers, params, strict=True):
            h = layer(own, h)
        return loss(h, y)

    step = plait.pipeline(layers, loss, **({"meshes": 3, "microbatches": 3} | options))
    got, structure = flatten(step(PARAMS, x, y))
    unpipelined = plait.value_and_grad(whole, has_aux=options.get("has_aux", False))
    wanted, wanted_structure = flatten(plait.jit(unpipelined)(PARAMS, x, y))
    assert structure == wanted_structure
    for a, b in zip(got, wanted, strict=True):
        assert np.isfinite(np.asarray(b)).all()
        np.testing.assert_allclose(np.asarray(a), np.asarray(b), atol=1e-12, strict=True)
    return step.lower(PARAMS, x, y)


def with_rule(backward):
    same = plait.custom_vjp(lambda x: x)
    same.defvjp(lambda x: (x, None), lambda _, cotangent: (backward(cotangent),))
    return same


clipped = with_rule(lambda cotangent: xp.clip(cotangent, -0.01, 0.01))
normalised = with_rule(lambda cotangent: cotangent / xp.linalg.norm(cotangent))


def dropout(w, h):
    return dense(w, h) * plait.random.bernoulli(KEY, 0.7, h.shape) / 0.7


def recurrent(w, h):
    def step(state, column):
        return dense(w, state) + column[:, None], xp.sum(state, axis=1)

    return plait.scan(step, xp.zeros(h.shape), h.T)[1].T


def noisy_loop(w, h):
    def step(i, h):
        return dense(w, h) + plait.random.normal(plait.random.fold_in(KEY, i), h.shape)

    return plait.fori_loop(0, 2, step, h)


def attention(w, h):
    tokens = h.reshape(-1, 2, 2)
    return (nn.softmax(tokens @ w[:2, :2] @ tokens.mT) @ tokens).reshape(h.shape)


def time_major(w, h):
    flat = h.T.reshape(-1, 1)
    return (flat * w[0, 0] + xp.arange(flat.size)[:, None] / 9).reshape(WIDTH, -1).T


def written(w, h):
    h = dense(w, h)
    h[:, 1] = 0.5
    return h.at[xp.arange(len(h)), xp.argmax(h, axis=1)].add(w[0, 0])


def convolved(w, h):
    images = nn.conv(h.reshape(-1, 1, 2, 2), w.reshape(4, 1, 2, 2), padding="SAME")
    return nn.max_pool(images, 2).reshape(h.shape)


def solved(w, h):
    matrices = h[:, :, None] * h[:, None] + 3 * xp.eye(WIDTH)
    return xp.linalg.solve(matrices, h[..., None])[..., 0] + xp.linalg.solve(w, h.T).T


LAYERS = {
    **{f.__name__: f for f in (dropout, recurrent, noisy_loop, attention, time_major)},
    **{f.__name__: f for f in (written, convolved, solved)},
    "positions": lambda w, h: dense(w, h) + xp.arange(len(h))[:, None] / len(h),
    "a table for each row": lambda w, h: dense(w, h) * np.linspace(0, 1, h.size).reshape(h.shape),
    "layer norm": lambda w, h: (h - h.mean(1, keepdims=True)) / h.std(1, keepdims=True) @ w,
    "within rows": lambda w, h: xp.cumsum(xp.sort(h @ w, axis=1)[:, ::-1], axis=1),
    "fft": lambda w, h: xp.real(xp.fft.fft(h @ w)),
    "checkpoint": plait.checkpoint(dropout),
    "cond": lambda w, h: plait.cond(w[0, 0] > 0, lambda: dropout(w, h), lambda: xp.ones(h.shape)),
    "vmap": lambda w, h: plait.vmap(lambda row: dense(w, row) / xp.linalg.norm(row))(h),
    "a key for each row": lambda w, h: (
        dense(w, h)
        + plait.vmap(lambda key: plait.random.normal(key, WIDTH))(plait.random.split(KEY, len(h)))
    ),
    "clipped cotangents": lambda w, h: clipped(dense(w, h)),
    "pinv": lambda w, h: dense(xp.linalg.pinv(w), h),
    "a gradient": lambda w, h: plait.grad(lambda h: xp.mean(dense(w, h)))(h),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_whose_rows_are_independent(name):
    check(LAYERS[name])


def masked(h, y):
    return xp.sum(h * h * (y > 0)) / xp.maximum(xp.sum(y > 0), 1)


def cross_entropy(h, y, numbers=xp):
    return -xp.mean(nn.log_softmax(h)[numbers.arange(len(h)), xp.argmax(y, axis=1)])


def summed_in_a_loop(h, y):
    total, each = plait.scan(lambda s, c: (s + xp.sum(c * c), xp.mean(c)), 1.0, (h - y).T)
    return total + xp.sum(each)


LOSSES = {
    **{f.__name__: f for f in (masked, cross_entropy, summed_in_a_loop)},
    "summed": lambda h, y: xp.sum((h - y) ** 2) + 3,
    "weights that sum to one": lambda h, y: xp.sum(h * nn.softmax(y, axis=0)),
    "sorted targets": lambda h, y: squared_error(h, xp.sort(y, axis=0)),
    "a product over rows": lambda h, y: xp.trace(h.T @ y),
    "each row with all targets": lambda h, y: xp.mean(nn.logsumexp(h @ y.T, axis=1)),
    "by class": lambda h, y: xp.sum(nn.segment_sum(h, xp.argmax(y, axis=1), WIDTH) * PARAMS[0]),
    "along an axis": lambda h, y: xp.take_along_axis(h, xp.argmax(y, 1, keepdims=True), 1).mean(),
    "checkpoint": plait.checkpoint(cross_entropy),
    "root": lambda h, y: xp.sqrt(squared_error(h, y)),
    "a count that the weights decide": lambda h, y: xp.sum(h * y) / xp.sum(h > 0),
    "no weights": lambda h, y: xp.mean(y),
}


@pytest.mark.parametrize("name", LOSSES)
def test_losses_that_any_schedule_can_take(name):
    check(loss=LOSSES[name])


def test_row_numbers_in_an_array_that_the_loss_closes_over():
    check(loss=lambda h, y: cross_entropy(h, y, np), rows=200)


WHOLE_BATCH_LOSSES = {
    "stablehlo.divide": lambda h, y: xp.sum(h * y) / xp.sum(h * h),
    "stablehlo.reduce": lambda h, y: xp.max(h - y),
    "stablehlo.dot_general": lambda h, y: xp.mean(nn.logsumexp(h @ h.T, axis=1)),
    "stablehlo.subtract": lambda h, y: xp.var(h),
    "stablehlo.sqrt": lambda h, y: xp.sqrt(squared_error(clipped(h), y)),
}


@pytest.mark.parametrize("op", WHOLE_BATCH_LOSSES)
def test_losses_that_need_every_forward_pass_first(op):
    check(loss=WHOLE_BATCH_LOSSES[op], schedule="GPipe")
    with pytest.raises(plait.PlaitError, match=rf"test_batches.py:\d+: .* {op} .*GPipe"):
        check(loss=WHOLE_BATCH_LOSSES[op])


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda w, h: h @ w - xp.mean(h, axis=0), "subtract needs .* from stablehlo.reduce at"),
        (lambda w, h: h[::-1] @ w, "reverse makes different rows interact"),
        (lambda w, h: xp.roll(h @ w, 1, axis=0), "makes different rows interact"),
        (lambda w, h: xp.cumsum(h @ w, axis=0), "makes different rows interact"),
        (lambda w, h: h.reshape(WIDTH, -1).T @ w, "reshape"),
        (lambda w, h: h @ w / xp.max(h), "reduce"),
        (lambda w, h: h[xp.arange(ROWS) * 2 % ROWS] @ w, "gather"),
        (lambda w, h: h.at[0].set(w[0]), "makes different rows interact"),
        (lambda w, h: h.at[np.array([0, 2])].add(w[0]), "scatter"),
        (lambda w, h: plait.scan(lambda s, r: (s + r, s), w[0], h)[1], "dynamic_slice"),
        (lambda w, h: plait.cond(xp.sum(h) > 0, lambda: h, lambda: h @ w), "compare"),
        (lambda w, h: normalised(h @ w), "sqrt"),
        (lambda w, h: h @ clipped(w), "needs the whole of a sum|interact"),
    ],
)
def test_layers_whose_rows_interact_are_refused_unless_the_batch_stays_whole(layer, message):
    with pytest.raises(plait.PlaitError, match=rf"test_batches.py:\d+: error: .*({message})"):
        check(layer, schedule="GPipe")
    check(layer, microbatches=1)


def test_rows_may_interact_before_they_meet_a_weight():
    module = check(first=lambda w, x: dense(w, (x - x.mean(axis=0))[::-1]))
    assert {op.result.shape for op in module.walk() if op.kind.name.endswith("tanh")} == {
        (3, WIDTH),
        (2, WIDTH),
    }


@pytest.mark.parametrize("schedule", ["1F1B", "GPipe", "ZeroBubbleH1"])
def test_metrics_and_terms_of_the_loss_from_earlier_stages(schedule):
    def first(w, x):
        h = dense(w, x)
        return h, xp.mean(h * h) + xp.sum(w * w), xp.max(h), xp.sqrt(0 * xp.sum(h))

    def loss(carried, y):
        h, penalty, largest, root = carried
        correct = xp.argmax(h, axis=1) == xp.argmax(y, axis=1)
        metrics = {"count": xp.sum(correct), "all": xp.all(correct), "median": xp.median(h)}
        return masked(h, y) + penalty, (metrics, h.T.ravel(), largest, root, xp.mean(y), xp.var(h))

    def whole(params, x, y):
        return loss(later(params[2], later(params[1], first(params[0], x))), y)

    def later(w, carried):
        return dense(w, carried[0]), *carried[1:]

    x, y = NUMBERS.normal(size=(2, ROWS, WIDTH))
    step = plait.pipeline([first, later, later], loss, meshes=3, microbatches=3, schedule=schedule)
    wanted = plait.value_and_grad(whole, has_aux=True)(PARAMS, xp.asarray(x), xp.asarray(y))
    for got in (step(PARAMS, x, y), step.local(PARAMS, x, y)):
        assert flatten(got)[1] == flatten(wanted)[1]
        for a, b in zip(flatten(got)[0], flatten(wanted)[0], strict=True):
            np.testing.assert_allclose(np.asarray(a), np.asarray(b), atol=1e-12, strict=True)


def test_a_mask_may_travel_beside_the_activations():
    layers = [
        plait.checkpoint(lambda w, h: (dense(w, h[0]), h[1])),
        lambda w, h: plait.fori_loop(0, 2, lambda _, h: (dense(w, h[0]), h[1]), h),
    ]

    def loss(h, y):
        return xp.sum(h[0] * h[1] * y) / xp.sum(h[1])

    def whole(params):
        return loss(layers[1](params[1], layers[0](params[0], (x, mask))), y)

    x, y, mask = NUMBERS.random((3, ROWS, WIDTH))
    got = plait.pipeline(layers, loss, meshes=2, microbatches=3)(PARAMS[:2], (x, mask), y)
    wanted = plait.value_and_grad(whole)(PARAMS[:2])
    for a, b in zip(flatten(got)[0], flatten(wanted)[0], strict=True):
        np.testing.assert_allclose(np.asarray(a), np.asarray(b), atol=1e-12)


def test_microbatches_share_their_code_and_draw_only_their_own_random_numbers():
    def functions(count):
        module = check(dropout, masked, rows=2 * count, microbatches=count)
        assert all(
            op.result.shape[0] == 2
            for op in module.walk()
            if op.kind.name.endswith("xor") and op.result.shape
        )
        return len(plait.transform(module, "mpmd-export-pipeline").functions)

    assert functions(5) == functions(8)


def over_devices(function, ins, out):
    return plait.shard_map(function, mesh=MESH, in_specs=ins, out_specs=out)


def test_stages_written_for_one_device():
    columns = over_devices(lambda w, h: cc.psum(h @ w, "d"), (P("d"), P(None, "d")), P())
    rows = over_devices(dense, (P(), P("d")), P("d"))
    loss = over_devices(lambda h, y: cc.pmean(squared_error(h, y), "d"), P("d"), P())
    check(columns, loss, rows, rows=12, meshes=[MESH] * 3)


def test_weights_and_states_may_be_split_as_the_rows_are():
    gathering = over_devices(
        lambda w, h: dense(cc.all_gather(w, "d", tiled=True), h), P("d"), P("d")
    )
    adding = over_devices(xp.add, P("d"), P("d"))

    def middle(w, h):
        return adding(dense(w, h), plait.random.normal(KEY, h.shape))

    check(middle, first=gathering, rows=4, microbatches=2, meshes=[MESH] * 3)


@pytest.mark.parametrize(
    ("layer", "rows", "message"),
    [
        (lambda w, h: cc.ppermute(h @ w, "d", [(0, 1), (1, 0)]), 12, "different devices"),
        (lambda w, h: h @ w * cc.axis_index("d"), 12, "which device has a row"),
        (dropout, 12, "the place of a row"),
        (dense, 10, "evenly"),
    ],
)
def test_rows_that_are_dealt_to_devices_must_not_care_where_they_go(layer, rows, message):
    with pytest.raises(plait.PlaitError, match=message):
        check(over_devices(layer, (P(), P("d")), P("d")), rows=rows, meshes=[MESH] * 3)


def test_compiled_code_and_sharded_stages(monkeypatch):
    monkeypatch.setenv("PLAIT_BACKEND", "cpu")
    options = {"rows": 8, "microbatches": 2, "meshes": [MESH] * 2, "schedule": "ZeroBubbleH1"}
    check(lambda w, h: dropout(w, plait.shard(h, MESH, "d")), LOSSES["root"], **options)


STEPS = [
    lambda h, axis: h.T,
    lambda h, axis: h.reshape(h.shape[::-1]),
    lambda h, axis: h.reshape(-1, 2),
    lambda h, axis: xp.flip(h, axis),
    lambda h, axis: xp.cumsum(h, axis),
    lambda h, axis: nn.softmax(h, axis),
    lambda h, axis: xp.concat([h, xp.sin(h)], axis),
    lambda h, axis: xp.repeat(h, 2, axis),
    lambda h, axis: xp.sum(h, axis, keepdims=True) + xp.zeros_like(h),
    lambda h, axis: h + xp.arange(h.size).reshape(h.shape) / h.size,
    lambda h, axis: xp.take(h, xp.arange(h.shape[axis]), axis),
    lambda h, axis: xp.tril(h),
    lambda h, axis: h @ h.T,
    lambda h, axis: xp.sin(h),
]


@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 1)), max_size=4), st.booleans())
def test_random_losses_are_right_or_refused(steps, waits):
    def loss(h, y):
        for step, axis in steps:
            h = step(h, axis)
        return xp.sum(h * xp.arange(h.size).reshape(h.shape)) / h.size**2

    try:
        check(loss=loss, rows=4, microbatches=2, schedule="GPipe" if waits else "1F1B")
    except plait.PlaitError as error:
        assert not waits and "cannot be cut" in str(error)
