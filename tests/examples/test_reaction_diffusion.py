import numpy as np
from PIL import Image
from scipy.ndimage import laplace
from support.example_scripts import load_example


def test_the_picture_shows_what_scipy_simulates(tmp_path):
    example = load_example("reaction_diffusion.py")
    example.main([str(tmp_path / "maze.png"), "--side", "60", "--steps", "200"])
    u, v = (np.asarray(x).astype(float) for x in example.initial_state(60, 0))
    for _ in range(200):
        u, v = (
            u + 0.2 * laplace(u, mode="wrap") - u * v * v + 0.037 * (1 - u),
            v + 0.1 * laplace(v, mode="wrap") + u * v * v - 0.097 * v,
        )
    picture = np.asarray(Image.open(tmp_path / "maze.png")).astype(int)
    assert np.ptp(picture[..., 0]) > 100
    np.testing.assert_allclose(picture, example.colours(v), atol=1)
