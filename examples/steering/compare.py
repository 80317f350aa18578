"""Continue a prompt with a language model with one of its layers steered, at several strengths.

pyinterp export HuggingFaceTB/SmolLM2-135M-Instruct smollm2
python compare.py smollm2
"""

import argparse
from pathlib import Path

from tokenizers import Tokenizer

import pyinterp

TOWARD = ["We sailed out on the ocean", "The waves crashed on the beach", "Whales swim in the sea"]
AWAY = ["We walked down the street", "The papers lay on the desk", "People work in the office"]


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="from `pyinterp export`")
    parser.add_argument("--prompt", default="Yesterday I went to the")
    parser.add_argument("--toward", nargs="+", default=TOWARD, metavar="TEXT")
    parser.add_argument("--away", nargs="+", default=AWAY, metavar="TEXT")
    parser.add_argument("--layer", type=int, default=15)
    parser.add_argument("--strength", type=float, nargs="+", default=[0.0, 1.0])
    args = parser.parse_args(argv)

    # Tenants cannot import tokenizers, so they get token ids.
    tokenizer = Tokenizer.from_file(str(args.folder / "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0 on.
        tokenizer = tokenizer.compile()
    params = {
        "layer": args.layer,
        "toward": [list(tokenizer.encode(text).ids) for text in args.toward],
        "away": [list(tokenizer.encode(text).ids) for text in args.away],
    }
    model, file = pyinterp.load_model(args.folder), Path(__file__).with_name("steer.py")
    with pyinterp.Tenant(model, file=file, params=params) as tenant:
        # All start now, and run in one batch.
        texts = {
            strength: tenant.with_params(strength=strength).generate(args.prompt, max_new_tokens=24)
            for strength in args.strength
        }
        for strength, pieces in texts.items():
            print(f"strength {strength:g}: {args.prompt + ''.join(each.text for each in pieces)!r}")


if __name__ == "__main__":
    main()
