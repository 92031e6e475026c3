"""Models written with Flax, as inference or as one whole step of training with Optax."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from programs import RNG, normal


def _inference(model, *inputs):
    return model.apply, (jax.jit(model.init)(jax.random.key(0), *inputs), *inputs)


def _training(model, x, labels, optimiser=None):
    """Gives the loss and the new state. Dropout and noise draw from a seeded key."""
    optimiser = optimiser or optax.sgd(0.1, momentum=0.9)
    variables = jax.jit(model.init)(jax.random.key(0), x)
    weights = variables.pop("params")

    def step(weights, statistics, moments, x, labels, seed):
        def loss(weights):
            key = jax.random.key(seed)
            logits, new = model.apply(
                {"params": weights, **statistics}, x, mutable=[*statistics], rngs={"dropout": key}
            )
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), new

        (value, new), gradients = jax.value_and_grad(loss, has_aux=True)(weights)
        updates, moments = optimiser.update(gradients, moments, weights)
        return value, optax.apply_updates(weights, updates), new, moments

    return step, (weights, variables, optimiser.init(weights), x, labels, np.int32(1))


def _labels(classes, *shape):
    return RNG.integers(classes, size=shape, dtype="int32")


class _Encoder(nn.Module):
    layers: int
    heads: int
    dropout: float = 0.0
    causal: bool = False

    @nn.compact
    def __call__(self, x):
        mask = nn.make_causal_mask(x[..., 0]) if self.causal else None
        drop = nn.Dropout(self.dropout, deterministic=False)
        for _ in range(self.layers):
            attention = nn.MultiHeadDotProductAttention(self.heads, use_bias=False)
            x = x + drop(attention(nn.LayerNorm()(x), mask=mask))
            hidden = nn.gelu(nn.Dense(4 * x.shape[-1])(nn.LayerNorm()(x)))
            x = x + drop(nn.Dense(x.shape[-1])(hidden))
        return nn.LayerNorm()(x)


def vision_transformer():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, images):
            x = nn.Conv(192, (8, 8), 8)(images).reshape(len(images), -1, 192)
            token = self.param("token", nn.initializers.normal(), (1, 1, 192))
            x = jnp.concatenate([jnp.tile(token, (len(x), 1, 1)), x], axis=1)
            x += self.param("positions", nn.initializers.normal(), x.shape[1:])
            return nn.Dense(100)(_Encoder(4, 3)(x)[:, 0])

    return _inference(Model(), normal(8, 64, 64, 3))


def language_model_train():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            table = nn.Embed(2000, 128)
            return table.attend(_Encoder(2, 4, dropout=0.1, causal=True)(table(tokens)))

    adam = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-3, eps=1e-3))
    return _training(Model(), _labels(2000, 8, 96), _labels(2000, 8, 96), adam)


def resnet_train():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            def convolve(x, features, size, stride=1):
                x = nn.Conv(features, (size, size), stride, use_bias=False)(x)
                return nn.BatchNorm(use_running_average=False)(x)

            x = nn.silu(convolve(x, 16, 3))
            for features, stride in ((16, 1), (32, 2), (64, 2)):
                y = convolve(nn.silu(convolve(x, features, 3, stride)), features, 3)
                x = nn.silu(y + (convolve(x, features, 1, stride) if stride > 1 else x))
            return nn.Dense(10)(x.mean((1, 2)))

    return _training(Model(), normal(32, 32, 32, 3), _labels(10, 32))


def mobile_net():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            def finish(x):
                return nn.hard_swish(nn.BatchNorm(use_running_average=True)(x))

            x = finish(nn.Conv(16, (3, 3), 2)(x))
            for features, size, stride in ((24, 3, 2), (24, 3, 1), (40, 5, 2), (40, 5, 1)):
                y = finish(nn.Conv(4 * x.shape[-1], (1, 1))(x))
                width = y.shape[-1]
                y = finish(nn.Conv(width, (size, size), stride, feature_group_count=width)(y))
                y *= nn.sigmoid(nn.Dense(width)(y.mean((1, 2), keepdims=True)))
                y = nn.Conv(features, (1, 1))(y)
                x = x + y if x.shape == y.shape else y
            return nn.Dense(100)(x.mean((1, 2)))

    return _inference(Model(), normal(4, 112, 112, 3))


def u_net():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, x):
            def block(x, features):
                return nn.gelu(nn.GroupNorm(8)(nn.Conv(features, (3, 3))(x)))

            skipped = []
            for features in (16, 32):
                skipped.append(block(x, features))
                x = nn.max_pool(skipped[-1], (2, 2), (2, 2))
            x = block(x, 64)
            for skip in reversed(skipped):
                x = nn.ConvTranspose(skip.shape[-1], (3, 3), (2, 2))(x)
                x = block(jnp.concatenate([x, skip], axis=-1), skip.shape[-1])
            return nn.Conv(2, (1, 1))(x)

    return _inference(Model(), normal(4, 64, 64, 3))


def lstm_train():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, tokens):
            return nn.Dense(80)(nn.RNN(nn.OptimizedLSTMCell(128))(nn.Embed(80, 48)(tokens)))

    return _training(Model(), _labels(80, 16, 50), _labels(80, 16, 50))


def mixer_train():
    class Model(nn.Module):
        @nn.compact
        def __call__(self, images):
            def mix(x, hidden):
                return nn.Dense(x.shape[-1])(nn.gelu(nn.Dense(hidden)(x)))

            x = nn.Conv(96, (4, 4), 4)(images).reshape(len(images), -1, 96)
            for _ in range(2):
                x += mix(nn.RMSNorm()(x).swapaxes(1, 2), 48).swapaxes(1, 2)
                x += mix(nn.RMSNorm()(x), 384)
            return nn.Dense(10)(x.mean(1))

    return _training(Model(), normal(32, 28, 28, 1), _labels(10, 32))


PROGRAMS = [
    vision_transformer,
    language_model_train,
    resnet_train,
    mobile_net,
    u_net,
    lstm_train,
    mixer_train,
]
