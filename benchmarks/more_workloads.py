"""Awkward workloads: odd extents, short axes, bytes, three dimensions and shared work."""

import numpy as np
from workloads import softmax, uniform


def stencil_3d(xp, u):
    for _ in range(2):
        sides = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
        u = 0.4 * u[1:-1, 1:-1, 1:-1] + 0.1 * (sides + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:])
    return u


def odd_softmax(xp, x):
    return softmax(xp, x)


def middle_axis_norm(xp, x):
    centred = x - xp.mean(x, axis=1, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred * centred, axis=1, keepdims=True) + 1e-5)


def unit_vectors(xp, v):
    return v / xp.sqrt(xp.sum(v * v, axis=-1, keepdims=True))


def cross_products(xp, a, b):
    pairs = ((1, 2), (2, 0), (0, 1))
    return xp.stack([a[:, i] * b[:, j] - a[:, j] * b[:, i] for i, j in pairs], axis=-1)


def grey_image(xp, image):
    wide = xp.astype(image, xp.int32)
    return xp.astype((77 * wide[..., 0] + 150 * wide[..., 1] + 29 * wide[..., 2]) >> 8, xp.uint8)


def blur_image(xp, image):
    wide = xp.astype(image, xp.int16)
    rows = wide[:-2, ...] + 2 * wide[1:-1, ...] + wide[2:, ...]
    return xp.astype((rows[:, :-2, :] + 2 * rows[:, 1:-1, :] + rows[:, 2:, :]) >> 4, xp.uint8)


def channels_first(xp, image):
    mean = xp.asarray([0.485, 0.456, 0.406], dtype=xp.float32)
    return xp.permute_dims(xp.astype(image, xp.float32) / 255.0 - mean, (2, 0, 1)) * 4.0


def image(rng, k):
    return [rng.integers(0, 256, (1080 * k, 1917, 3), dtype="uint8")]


def game_of_life(xp, cells):
    shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
    around = sum(xp.roll(cells, shift, axis=(0, 1)) for shift in shifts)
    return xp.astype((around == 3) | ((around == 2) & (cells == 1)), xp.uint8)


def cells(rng, k):
    return [rng.integers(0, 2, (2001 * k, 2003), dtype="uint8")]


def adam_step(xp, weight, gradient, mean, variance):
    mean = 0.9 * mean + 0.1 * gradient
    variance = 0.999 * variance + 0.001 * gradient * gradient
    return weight - 0.01 * mean / (xp.sqrt(variance) + 1e-8), mean, variance


def transpose_add(xp, a, b):
    return a + 2.0 * xp.permute_dims(b, (1, 0))


def rows_and_columns(xp, x):
    e = xp.exp(x)
    return xp.sum(e, axis=0), xp.sum(e, axis=1)


def logsumexp_f64(xp, x):
    top = xp.max(x, axis=1, keepdims=True)
    return xp.log(xp.sum(xp.exp(x - top), axis=1)) + top[:, 0]


def mandelbrot(xp, real, imaginary):
    x, y = real, imaginary
    for _ in range(12):
        x, y = x * x - y * y + real, 2.0 * x * y + imaginary
    return x * x + y * y


def pairwise_distances(xp, a, b):
    return xp.sqrt(xp.sum((a[:, None, :] - b[None, :, :]) ** 2, axis=-1))


def small_matrices(xp, a, b):
    return a @ b


def matrix_vector(xp, a, x):
    return xp.permute_dims(a, (1, 0)) @ (a @ x)


def odd_product_f64(xp, a, b):
    return xp.maximum(a @ b, xp.zeros((), dtype=a.dtype))


def running_sums(xp, x):
    return xp.cumulative_sum(x, axis=1)


def pooling(xp, x):
    n, c, h, w = x.shape
    return xp.max(xp.reshape(x, (n, c, h // 2, 2, w // 2, 2)), axis=(3, 5))


def rotary_embedding(xp, x, angle):
    half = x.shape[-1] // 2
    a, b, cos, sin = x[..., :half], x[..., half:], xp.cos(angle), xp.sin(angle)
    return xp.concat([a * cos - b * sin, a * sin + b * cos], axis=-1)


def table_lookup(xp, table, positions):
    return xp.mean(xp.reshape(xp.take(table, positions, axis=0), (-1, 10, table.shape[1])), axis=1)


def table_and_positions(rng, k):
    return [rng.random((20_000, 96), np.float32), rng.integers(0, 20_000, 50_000 * k)]


def ten_class_softmax(xp, x):
    return softmax(xp, x)


def halve_image(xp, image):
    wide = xp.astype(image, xp.int16)
    corners = [wide[i::2, j : j - 2 : 2, :] for i in (0, 1) for j in (0, 1)]
    return xp.astype(sum(corners) // 4, xp.uint8)


def erode_image(xp, x):
    rows = xp.minimum(xp.minimum(x[:-2, :], x[1:-1, :]), x[2:, :])
    return xp.minimum(xp.minimum(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])


def reaction_diffusion(xp, u, v):
    def laplacian(a):
        return a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] - 4 * a[1:-1, 1:-1]

    for _ in range(3):
        a, b = u[1:-1, 1:-1], v[1:-1, 1:-1]
        u = a + 0.16 * laplacian(u) - a * b * b + 0.035 * (1 - a)
        v = b + 0.08 * laplacian(v) + a * b * b - 0.1 * b
    return u, v


def thin_covariance(xp, x):
    centred = x - xp.mean(x, axis=0)
    return xp.permute_dims(centred, (1, 0)) @ centred / x.shape[0]


def rotations_f64(xp, a, b):
    return a @ b @ a


def lennard_jones_f64(xp, positions):
    d = positions[:, None, :] - positions[None, :, :]
    r2 = xp.sum(d * d, axis=-1) + 0.1
    s = 1 / (r2 * r2 * r2)
    return xp.sum(s * s - s), xp.sum(d * ((2 * s * s - s) / r2)[..., None], axis=1)


def group_norm(xp, x):
    groups = xp.reshape(x, (*x.shape[:3], 8, -1))
    centred = groups - xp.mean(groups, axis=(1, 2, 4), keepdims=True)
    spread = xp.sqrt(xp.mean(centred * centred, axis=(1, 2, 4), keepdims=True) + 1e-5)
    return xp.reshape(centred / spread, x.shape)


def thumbnails(xp, images):
    x = xp.astype(images, xp.int32)
    corners = x[:, 1:, 1:] + x[:, :-1, 1:] + x[:, 1:, :-1] + x[:, :-1, :-1]
    return xp.astype(corners >> 2, xp.uint8)


def transpose_bytes(xp, x):
    return xp.reshape(xp.permute_dims(x, (1, 0)), (-1,)) + 1  # Flat, or NumPy moves nothing.


def transpose_pixels(xp, image):
    return xp.reshape(xp.permute_dims(image, (1, 0, 2)), (-1,)) + 1


def short_running_sums(xp, x):
    return running_sums(xp, x)


def hash_to_f64(xp, h):
    for shift, factor in ((30, 0x3F58476D1CE4E5B9), (27, 0x14D049BB133111EB)):
        h = (h ^ (h >> shift)) * factor
    return xp.astype(h >> 11, xp.float64) * 2.0**-53


WORKLOADS = [
    (stencil_3d, uniform(0, 1, (-131, 130, 133))),
    (odd_softmax, uniform(-4, 4, (-60_001, 37))),
    (middle_axis_norm, uniform(0, 1, (-33, 250, 257))),
    (unit_vectors, uniform(0.1, 1, (-700_001, 3))),
    (cross_products, uniform(-1, 1, *[(-500_003, 3)] * 2)),
    (grey_image, image),
    (blur_image, image),
    (channels_first, image),
    (game_of_life, cells),
    (adam_step, uniform(0.1, 1, *[(-1001, 1003)] * 4)),
    (transpose_add, uniform(0, 1, (-1501, 1303), (1303, -1501))),
    (rows_and_columns, uniform(-1, 1, (-2001, 1003))),
    (logsumexp_f64, uniform(-4, 4, (-4001, 301), dtype="float64")),
    (mandelbrot, uniform(-0.3, 0.2, *[(-500_001,)] * 2, dtype="float64")),
    (pairwise_distances, uniform(0, 1, (-701, 50), (603, 50))),
    (small_matrices, uniform(-1, 1, *[(-50_001, 4, 4)] * 2)),
    (matrix_vector, uniform(0, 1, (-2001, 1503), (1503,))),
    (odd_product_f64, uniform(-1, 1, (-333, 451), (451, 277), dtype="float64")),
    (running_sums, uniform(0, 1, (-2001, 1003))),
    (pooling, uniform(0, 1, (-16, 32, 62, 70))),
    (rotary_embedding, uniform(-3, 3, (-8, 12, 257, 64), (257, 32))),
    (table_lookup, table_and_positions),
    (ten_class_softmax, uniform(-4, 4, (-200_001, 10))),
    (halve_image, image),
    (erode_image, cells),
    (reaction_diffusion, uniform(0, 0.5, *[(-1001, 1003)] * 2)),
    (thin_covariance, uniform(0, 1, (-600_001, 3))),
    (rotations_f64, uniform(0, 1, *[(-50_001, 3, 3)] * 2, dtype="float64")),
    (lennard_jones_f64, uniform(0, 3, (-901, 3), dtype="float64")),
    (group_norm, uniform(0, 1, (-8, 63, 63, 32))),
    (thumbnails, lambda rng, k: [rng.integers(0, 256, (5000 * k, 28, 28), dtype="uint8")]),
    (transpose_bytes, cells),
    (transpose_pixels, image),
    (short_running_sums, uniform(0, 1, (-100_001, 21))),
    (hash_to_f64, lambda rng, k: [rng.integers(0, 2**62, 2_000_001 * k)]),
]
