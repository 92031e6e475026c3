import numpy as np
from support.example_scripts import load_example


def test_the_loss_falls():
    losses, accuracies = np.transpose(list(load_example("train.py").train(80)))
    assert losses[-10:].mean() < losses[:10].mean() / 3
    assert accuracies[-10:].mean() > 0.85
