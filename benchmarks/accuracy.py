"""What int8 and bfloat16 cost in accuracy, the time to measure that, and a model's memory."""

import multiprocessing
import re
import uuid
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import pyinterp
from benchmarks import _exported
from benchmarks._decoder import Decoder
from benchmarks.harness import Result, best_of, elapsed, pss_mb
from pyinterp import Tenant
from pyinterp.cli._accuracy import Report, compare_embeddings, score, windows_of

SCORED_TOKENS = 2000
PASSAGES = [
    "The town lies on the north bank of the river, about forty miles from the sea. It grew up "
    "around a ford that drovers used on their way to market, and for three hundred years its "
    "people lived by wool. When the railway came in 1858, the mills moved closer to the station, "
    "and the old quarter fell quiet. Today most visitors come for the Saturday market.",
    "Put the lentils in a pan with twice their volume of water, and bring them to the boil. "
    "Meanwhile, fry an onion gently until it is soft. Add the garlic and cumin, stir for a minute, "
    "and tip everything into the pan. It is ready when the lentils fall apart, which takes about "
    "twenty minutes. Don't add the salt until the end.",
    "Thanks for getting back to me so quickly! I tried restarting the router as you suggested, but "
    "the connection still drops every few minutes. It only happens upstairs, so I wonder whether "
    "the signal is simply too weak there. Could someone come and have a look on Tuesday or "
    "Wednesday? I work from home, so any time would suit me.",
    "A cell stores energy in a molecule called ATP. When one of its three phosphate groups is "
    "removed, the energy that is released can drive other reactions, such as the contraction of a "
    "muscle. Most ATP is made in the mitochondria, which use oxygen to break down sugar. A person "
    "recycles about their own weight of it every day.",
    "The council voted on Monday to close the old swimming pool at the end of March, despite a "
    "petition with more than four thousand names. Officials said that the roof alone would cost "
    "two million to repair. Opponents accused them of letting the building decay on purpose, and "
    "promised to take the decision to court.",
    "She had not meant to stay so long. The last ferry was already pulling away when she reached "
    "the harbour, and the only light came from a bar at the far end of the quay. Inside, two men "
    "were arguing about a dog. She asked whether anyone had a room, and the older one laughed and "
    "pointed at the ceiling.",
    "Hello all, a quick note to say that Thursday's review has moved to 3 pm, since the client "
    "can't make the morning. I've attached the latest slides. Could you check the figures on page "
    "six before then? No rush on the rest. Best wishes, and enjoy the long weekend.",
    "To install the program, download the archive and unpack it in your home directory. Then open "
    "a terminal and run the setup script. It will ask where to keep its data, and whether to start "
    "when you log in. If the script reports a missing library, install that with your package "
    "manager and try again.",
]


def run() -> Iterator[Result]:
    for dtype in ("float32", "bfloat16"):
        folder = _exported.smollm2_folder(dtype)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
            used = fresh_process.submit(_memory_mb, folder / "model.pt2").result()
        size = sum(file.stat().st_size for file in folder.glob("model.*")) / 1e6
        note = f"{used:.0f} MB, of a file of {size:.0f} MB"
        yield Result(
            f"Memory of SmolLM2 in {dtype}, after a run", used / size, "x file", 1.35, note=note
        )
    with _tenants(_exported.minilm_folder()) as (plain, others):
        yield from _embeddings(plain, others)
    with _tenants(_exported.smollm2_folder()) as (plain, others):
        yield from _divergence(plain, others)
        yield _scoring(plain)


def _memory_mb(path: Path) -> float:
    before = pss_mb()
    decoder = Decoder(pyinterp.load_program(path))
    decoder.append(range(128), *([token] for token in range(8)))
    return pss_mb() - before


@contextmanager
def _tenants(folder: Path) -> Iterator[tuple[Tenant, dict[str, Tenant]]]:
    model = pyinterp.load_model(folder)
    with (
        Tenant(model) as plain,
        Tenant(model, precision="int8") as int8,
        Tenant(model, precision="bf16") as bf16,
    ):
        yield plain, {"int8": int8, "bf16": bf16}


def _embeddings(plain: Tenant, others: dict[str, Tenant]) -> Iterator[Result]:
    texts = PASSAGES + [part for passage in PASSAGES for part in re.split(r"(?<=[.!?]) ", passage)]
    reports = [Report(tenant) for tenant in others.values()]
    compare_embeddings(Report(plain), reports, texts)
    for kind, report in zip(others, reports, strict=True):
        case = f"MiniLM {kind}: 1 - cosine to float32, the worst of {len(texts)} texts"
        yield Result(case, 1 - report.figures["min_cosine"], "", 0.005)


def _divergence(plain: Tenant, others: dict[str, Tenant]) -> Iterator[Result]:
    text = plain._text_model("generate")
    windows = [window for each in PASSAGES for window in windows_of(text, each, text.max_length)]
    reports = [Report(tenant) for tenant in others.values()]
    score(Report(plain), reports, windows)
    ends = np.cumsum([len(window) - 1 for window in windows])
    for kind, report in zip(others, reports, strict=True):
        case = f"SmolLM2 {kind}: mean KL divergence from float32, {ends[-1]} tokens"
        worst = max(passage.mean() for passage in np.split(report.distances, ends[:-1]))
        note = f"{worst:.2g} in the worst passage"
        yield Result(case, report.figures["mean_kl"], "nats", 0.01, note=note)


def _scoring(plain: Tenant) -> Result:
    tokens = windows_of(plain._text_model("generate"), " ".join(PASSAGES * 4), SCORED_TOKENS)[0]

    def prefill() -> None:
        list(plain.generate(tokens, max_new_tokens=1, cache_salt=uuid.uuid4().hex))

    def scoring() -> None:
        score(report := Report(plain), [], [tokens])
        assert report.figures, report.error

    best = best_of({each: partial(elapsed, each) for each in (prefill, scoring)}, rounds=3)
    case = f"SmolLM2: scoring {len(tokens):,} tokens for `compare`"
    note = f"{best[scoring]:.2f} s against {best[prefill]:.2f} s"
    return Result(case, best[scoring] / best[prefill], "x prefill", 1.5, note=note)
