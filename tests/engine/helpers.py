import time
from contextlib import contextmanager

from pyinterp._engine import executor, kv_cache


def prompt(length, seed=0):
    return [(7 * index + 31 * seed * (index + 1)) % 251 for index in range(length)]


def generate(tenant, tokens, count=4, **options):
    return tenant.generate(tokens, max_new_tokens=count, ignore_eos=True, logprobs=3, **options)


def bits(generation):
    return [(piece.token, piece.logprob, piece.top_logprobs) for piece in generation]


def finished(tenant, tokens, count=4, **options):
    generation = generate(tenant, tokens, count, **options)
    generation.bits = bits(generation)
    generation.tokens = [token for token, *_ in generation.bits]
    return generation


def held_bytes():
    """By the KV caches of running requests, and by the prefixes of ended ones."""
    with executor.lock:
        groups = kv_cache._active, kv_cache._prefixes
        return tuple(sum(each.held for each in group) for group in groups)


@contextmanager
def gathering(model):
    """Holds an idle model's steps back, so that even very short requests are batched."""
    scheduler = model._scheduler
    _wait_until(lambda: not scheduler._is_stepping, 60)
    scheduler._is_stepping = True
    try:
        yield
        _wait_until(lambda: len(scheduler._ready) > 1, 1)  # Some may have to run alone.
    finally:
        executor.submit(scheduler._take_steps)


def _wait_until(is_so, seconds):
    deadline = time.monotonic() + seconds
    while not is_so() and time.monotonic() < deadline:
        time.sleep(0.001)
