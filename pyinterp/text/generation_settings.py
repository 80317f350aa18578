"""generation_config.json. Each field that changes an answer is honoured, or refused by name."""

from typing import Any

from pyinterp._program.folder import TEXT_SETTINGS

from .errors import SetupError
from .files import Files

NAME = "generation_config.json"
# Defaults for the arguments of `generate` that have these names.
ARGUMENTS = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "max_new_tokens")
HONOURED = """do_sample eos_token_id max_length stop_strings min_length min_new_tokens
    suppress_tokens begin_suppress_tokens bad_words_ids no_repeat_ngram_size forced_bos_token_id
    forced_eos_token_id"""
# These change speed, the form of the result, or a search that is refused below.
HARMLESS = """transformers_version _from_model_config pad_token_id bos_token_id use_cache
    decoder_start_token_id cache_implementation cache_config max_cache_len early_stopping
    length_penalty diversity_penalty low_memory renormalize_logits remove_invalid_values
    num_return_sequences output_attentions output_hidden_states output_scores output_logits
    return_dict_in_generate compile_config disable_compile continuous_batching_config
    prefill_chunk_size use_mtp speculation_type is_assistant num_assistant_tokens
    num_assistant_tokens_schedule assistant_confidence_threshold assistant_early_exit
    assistant_lookbehind target_lookbehind prompt_lookup_num_tokens max_matching_ngram_size"""
# Each with the value that turns it off. The second kind matters only to a request that samples.
UNSUPPORTED = {
    "num_beams": 1,
    "num_beam_groups": 1,
    "penalty_alpha": 0,
    "guidance_scale": 1,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "token_healing": False,
    "sequence_bias": [],
    "exponential_decay_length_penalty": None,
    "watermarking_config": None,
    "dola_layers": None,
    "constraints": [],
    "force_words_ids": [],
    "max_time": None,
    "assistant_ensemble_weight": None,
}
UNSUPPORTED_IN_SAMPLING = {"typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None}
KNOWN = {*ARGUMENTS, *HONOURED.split(), *HARMLESS.split(), *UNSUPPORTED, *UNSUPPORTED_IN_SAMPLING}
LIBRARY_MAX_LENGTH = 20  # Older versions of transformers saved their own default.


class GenerationSettings:
    def __init__(self, files: Files, vocabulary_size: int) -> None:
        # Models from before generation_config.json kept these fields in config.json.
        sources = [files.adapter.get(NAME), files.base.get(NAME), files.base.get("config.json")]
        found = [file for file in sources if file]
        self._path = found[0].path if found else None
        self._fields = found[0].fields if found else {}
        self._vocabulary_size = vocabulary_size
        # What the transformers that exported the model would act on, and we do not know.
        resolved = files.base[TEXT_SETTINGS].fields if TEXT_SETTINGS in files.base else {}
        self._unsupported = UNSUPPORTED | dict.fromkeys(
            {*resolved.get("generation_fields", ())} - KNOWN
        )
        ending = next((f for f in found if f.fields.get("eos_token_id") is not None), None)
        ends = ending.fields["eos_token_id"] if ending else []
        ends = ends if isinstance(ends, list) else [ends]
        if ending and not all(type(token) is int for token in ends):
            raise SetupError(f"{ending.path}: eos_token_id must be integers: {ends!r}")
        self.end_tokens = frozenset(ends)

        self.stop_strings = self._fields.get("stop_strings")
        self._suppressed = self._tokens("suppress_tokens")
        self._suppressed_first = self._tokens("begin_suppress_tokens")
        self._forced_first = self._tokens("forced_bos_token_id")
        self._forced_last = self._tokens("forced_eos_token_id")
        self._min_length = self._count("min_length")
        self._min_new_tokens = self._count("min_new_tokens")
        self._ngram_size = self._count("no_repeat_ngram_size")
        words = self._fields.get("bad_words_ids") or []
        if not isinstance(words, list):
            raise self._wrong("bad_words_ids", "lists of token ids")
        self._bad_words = [self._checked("bad_words_ids", word) for word in words if word != []]
        self.bans_tokens = any(
            [
                *(self._suppressed, self._suppressed_first, self._forced_first, self._forced_last),
                *(self._min_length, self._min_new_tokens, self._ngram_size, self._bad_words),
            ]
        )

    def defaults(self, prompt_length: int) -> dict[str, Any]:
        """For the arguments of `generate` that a request leaves as None."""
        saved = {name: self._fields.get(name) for name in ARGUMENTS}
        for name, value in saved.items():
            if value is not None and type(value) not in (int, float):
                raise self._wrong(name, "a number")
        if self._fields.get("do_sample") is False:
            saved["temperature"] = 0
        total = self._count("max_length")
        saved["max_new_tokens"] = self._count("max_new_tokens") or None
        if not saved["max_new_tokens"] and total > prompt_length and total != LIBRARY_MAX_LENGTH:
            saved["max_new_tokens"] = total - prompt_length
        return {"temperature": 1} | {k: v for k, v in saved.items() if v is not None}

    def check(self, *, samples: bool) -> None:
        for name, off in (self._unsupported | (UNSUPPORTED_IN_SAMPLING if samples else {})).items():
            if self._fields.get(name) not in (None, off):
                raise SetupError(
                    f"{self._path} sets {name} to {self._fields[name]!r:.60}, which is not "
                    "supported; remove that field to generate without it"
                )

    def forced(self, length: int, is_last: bool) -> list[int]:
        """The only tokens that may follow a context of `length` tokens, or none if any may."""
        return (self._forced_last if is_last else []) or (self._forced_first if length == 1 else [])

    def banned(self, tokens: list[int], new: int, end_tokens: frozenset[int]) -> list[int]:
        """The tokens that may not follow `tokens`, of which the last `new` were generated."""
        banned = list(self._suppressed)
        if new == (1 if self._forced_first and len(tokens) - new == 1 else 0):
            banned += self._suppressed_first
        if new < self._min_new_tokens if self._min_new_tokens else len(tokens) < self._min_length:
            banned += [token for token in end_tokens if token < self._vocabulary_size]
        for *start, last in self._bad_words:
            if tokens[-len(start) :] == start if start else last not in end_tokens:
                banned.append(last)
        if size := self._ngram_size:
            banned += _followers(tokens, tokens[len(tokens) - size + 1 :] if size > 1 else [])
        return banned

    def _tokens(self, name: str) -> list[int]:
        value = self._fields.get(name)
        if isinstance(value, list):  # transformers passes over ids that the model does not have.
            value = [t for t in value if type(t) is not int or t < self._vocabulary_size]
        return [] if value is None else self._checked(name, value)

    def _checked(self, name: str, value: Any) -> list[int]:
        tokens = value if isinstance(value, list) else [value]
        if not all(type(token) is int and 0 <= token < self._vocabulary_size for token in tokens):
            raise self._wrong(name, f"token ids below {self._vocabulary_size}")
        return tokens

    def _count(self, name: str) -> int:
        value = self._fields.get(name) or 0
        if type(value) is not int or value < 0:
            raise self._wrong(name, "an integer of 0 or more")
        return value

    def _wrong(self, name: str, expected: str) -> SetupError:
        return SetupError(f"{self._path}: {name} must be {expected}: {self._fields[name]!r:.60}")


def _followers(tokens: list[int], run: list[int]) -> list[int]:
    """The tokens that came right after `run`, wherever it was."""
    if not run:
        return tokens
    size, last = len(run), run[-1]
    return [
        tokens[end]
        for end in range(size, len(tokens))
        if tokens[end - 1] == last and tokens[end - size : end] == run
    ]
