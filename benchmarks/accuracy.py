"""What int8 and bfloat16 cost in accuracy on ordinary text, and the memory that a model takes."""

import multiprocessing
import re
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import pyinterp
from benchmarks import _exported, _minilm
from benchmarks._decoder import Decoder
from benchmarks._exported import first_output
from benchmarks.harness import Result, pss_mb
from pyinterp.recipes import precision
from pyinterp.text.files import File
from pyinterp.text.tokenizer import Tokenizer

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
    minilm, smollm2 = _exported.program_file("minilm"), _exported.smollm2_folder()
    for dtype in ("float32", "bfloat16"):
        folder = _exported.smollm2_folder(dtype)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
            used = fresh_process.submit(_memory_mb, folder / "model.pt2").result()
        size = sum(file.stat().st_size for file in folder.glob("model.*")) / 1e6
        note = f"{used:.0f} MB, of a file of {size:.0f} MB"
        yield Result(
            f"Memory of SmolLM2 in {dtype}, after a run", used / size, "x file", 1.35, note=note
        )
    yield from _embeddings(pyinterp.load_program(minilm))
    yield from _divergence(smollm2)


def _memory_mb(path: Path) -> float:
    before = pss_mb()
    decoder = Decoder(pyinterp.load_program(path))
    decoder.append(range(128), *([token] for token in range(8)))
    return pss_mb() - before


def _embeddings(program: pyinterp.Program) -> Iterator[Result]:
    from huggingface_hub import hf_hub_download

    tokenizer = Tokenizer(File(Path(hf_hub_download(_minilm.REPOSITORY, "tokenizer.json"))))
    texts = PASSAGES + [part for passage in PASSAGES for part in re.split(r"(?<=[.!?]) ", passage)]

    def embed(text: str) -> NDArray[np.float32]:
        ids = np.array([tokenizer.encode(text, "text")])
        mean = first_output(program(input_ids=ids, attention_mask=np.ones_like(ids)))[0].mean(0)
        return np.asarray(mean / np.linalg.norm(mean))

    expected = [embed(text) for text in texts]
    for kind in ("int8", "bf16"):
        with precision(kind):
            least = min(embed(text) @ full for text, full in zip(texts, expected, strict=True))
        case = f"MiniLM {kind}: 1 - cosine to float32, the worst of {len(texts)} texts"
        yield Result(case, 1 - float(least), "", 0.005)


def _divergence(folder: Path) -> Iterator[Result]:
    tokenizer = Tokenizer(File(folder / "tokenizer.json"))
    program = pyinterp.load_program(folder / "model.pt2")

    def log_probabilities(passage: str, kind: str | None) -> NDArray[np.float64]:
        decoder = Decoder(program, kind)
        rows = [decoder.append([token]) for token in tokenizer.encode(passage, "text")]
        logits = np.array(rows, np.float64)
        logits -= logits.max(1, keepdims=True)
        return np.asarray(logits - np.log(np.exp(logits).sum(1, keepdims=True)))

    in_float32 = {passage: log_probabilities(passage, None) for passage in PASSAGES}
    for kind in ("int8", "bf16"):
        by_passage = [
            (np.exp(full) * (full - log_probabilities(passage, kind))).sum(1)
            for passage, full in in_float32.items()
        ]
        divergences = np.concatenate(by_passage)
        case = f"SmolLM2 {kind}: mean KL divergence from float32, {len(divergences)} tokens"
        note = f"{max(each.mean() for each in by_passage):.2g} in the worst passage"
        yield Result(case, float(divergences.mean()), "nats", 0.01, note=note)
