"""Makers of the zoo's inputs. Each takes a batch size and a length, and gives keyword arguments."""

import numpy as np

VOCABULARY = 128
IMAGE_TOKEN = 120  # Random text stays below 100.
SIDE = 32


def noise(*shape):
    return np.random.randn(*shape).astype(np.float32)


def words(batch, length):
    return np.random.randint(5, 100, (batch, length))


def ids(batch, length):
    return {"input_ids": words(batch, length)}


def text(batch, length):
    """Every row but the first is padded."""
    mask = np.ones((batch, length), np.int64)
    mask[1:, -2:] = 0
    return ids(batch, length) | {"attention_mask": mask}


def decoder(batch, length):
    return {"decoder_input_ids": words(batch, length - 2)}


def image(side=SIDE):
    return lambda batch, _: {"pixel_values": noise(batch, 3, side, side)}


def video(batch, _):
    return {"pixel_values": noise(batch, 4, 3, SIDE, SIDE)}


def waveform(*channels):
    return lambda batch, length: {"input_values": noise(batch, *channels, 40 * length)}


def floats(name, *shape):
    """An input whose sizes after the batch are `shape`, where None stands for four lengths."""

    def make(batch, length):
        return {name: noise(batch, *(size or 4 * length for size in shape))}

    return make


def prompt(tokens, token=IMAGE_TOKEN):
    """Text in which each row starts with `tokens` placeholders for an image or a sound."""

    def make(batch, length):
        arguments = text(batch, tokens + length)
        arguments["input_ids"][:, 1 : tokens + 1] = token
        return arguments

    return make


def picture_sizes(batch, _):
    return {"image_sizes": np.full((batch, 2), SIDE)}


def clicks(batch, _):
    return {"input_points": np.abs(noise(batch, 1, 2, 2)) * 8}


def joined(*makers):
    def make(batch, length):
        return {name: value for maker in makers for name, value in maker(batch, length).items()}

    return make
