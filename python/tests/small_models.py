"""Models for the tests of `slidegate.embed`, which names them as `small_models.py:NAME`."""

import time

import torch


def convolution(seed=0):
    torch.manual_seed(seed)
    layers = torch.nn.Conv2d(3, 8, 5, 4), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten()
    return torch.nn.Sequential(*layers)


def other_weights():
    return convolution(1)


def slow():
    """It takes long enough for a job to be killed in the middle."""
    model = convolution()
    model.register_forward_hook(lambda *_: time.sleep(0.01))
    return model


def means(batch):
    return batch.mean((2, 3))


def maxima(batch):
    return batch.amax((2, 3))


def tokens(batch):
    return batch.flatten(2)


def noise(batch):
    return torch.rand(len(batch), 64)


def overflow(batch):
    """The test picture comes alone."""
    return means(batch) / (len(batch) == 1)


def with_unusual_preprocessing():
    from torchvision import transforms

    steps = transforms.Resize((40, 24)), transforms.ToTensor(), transforms.Normalize(0.5, 0.25)
    return convolution(), transforms.Compose(steps)
