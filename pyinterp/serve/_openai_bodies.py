"""The requests of OpenAI's API, checked and turned into arguments for a tenant."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from pyinterp.serve._http import Refusal
from pyinterp.serve._json import dumps, quoted

MAX_PROMPTS = 32

type Fields = Mapping[str, Any]

_SAMPLING = {"max_tokens", "temperature", "top_p", "top_k", "seed", "stop"}
_GENERATING = {"model", "stream", "stream_options", *_SAMPLING}
# These label a request for the caller's own records, and ask for nothing.
_LABELS = {"user", "safety_identifier"}
# The values at which a parameter that we lack changes nothing. Many clients always send them.
_IDLE: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "best_of": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "repetition_penalty": (1,),
    "min_p": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "echo": (False,),
    "suffix": ("",),
    "store": (False,),
    "tools": ([],),
    "tool_calls": ([],),
    "annotations": ([],),
    # Any tool or function is refused, so these choose among none.
    "tool_choice": ("none", "auto"),
    "parallel_tool_calls": (False, True),
    "functions": ([],),
    "function_call": ("none", "auto"),
    "metadata": ({},),
    "modalities": (["text"],),
    "response_format": ({"type": "text"},),
    "service_tier": ("auto", "default"),
    "include_obfuscation": (False,),
}
_ALL_TOKENS = (0, -1)  # how the clients of other servers turn top_k off
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


@dataclass(frozen=True)
class GenerationRequest:
    prompts: list[Any]  # each is text, token ids or chat messages, and gets one choice
    options: dict[str, Any]  # keywords of Tenant.generate
    names: dict[str, str]  # what the request calls those whose names differ, for errors
    stream: bool
    stream_usage: bool


@dataclass(frozen=True)
class EmbeddingRequest:
    texts: list[Any]
    base64: bool
    dimensions: int | None


def model_name(fields: Fields) -> str:
    name: str = _required(fields, "model")
    if type(name) is not str:
        raise _wrong("model", "a string", name)
    return name


def read_completion(fields: Fields) -> GenerationRequest:
    _check_known(fields, {*_GENERATING, "prompt"})
    # Here logprobs is a count, and even 0 asks for those of the chosen tokens.
    if type(fields.get("logprobs")) is int:
        raise _unsupported("logprobs")
    prompts = _texts(fields, "prompt")
    if len(prompts) > MAX_PROMPTS:
        raise Refusal(400, f"a request may have at most {MAX_PROMPTS} prompts", param="prompt")
    return _generation(fields, prompts, "prompt", "max_tokens", default_tokens=16)


def read_chat(fields: Fields) -> GenerationRequest:
    _check_known(fields, {*_GENERATING, "messages", "max_completion_tokens"})
    messages = _required(fields, "messages")
    if type(messages) is not list or not messages:
        raise _wrong("messages", "an array of at least one message", messages)
    prompt = [_message(message, f"messages[{index}]") for index, message in enumerate(messages)]
    limit = "max_tokens" if fields.get("max_completion_tokens") is None else "max_completion_tokens"
    if fields.get("max_tokens") not in (None, fields.get(limit)):
        raise Refusal(400, "give max_tokens or max_completion_tokens, not both", param="max_tokens")
    return _generation(fields, [prompt], "messages", limit, default_tokens=None)


def read_embedding(fields: Fields) -> EmbeddingRequest:
    _check_known(fields, {"model", "input", "encoding_format", "dimensions"})
    form = fields.get("encoding_format")
    if form not in (None, "float", "base64"):
        raise _wrong("encoding_format", "'float' or 'base64'", form)
    dimensions = _integer(fields, "dimensions", 1)
    return EmbeddingRequest(_texts(fields, "input"), form == "base64", dimensions)


def _generation(
    fields: Fields, prompts: list[Any], prompt_name: str, limit: str, default_tokens: int | None
) -> GenerationRequest:
    stop = fields.get("stop")
    stops = [] if stop is None else stop if type(stop) is list else [stop]
    seed = _integer(fields, "seed", -(2**63))
    options = {
        "max_new_tokens": _integer(fields, limit, 1) or default_tokens,
        "temperature": _number(fields, "temperature", 2),
        "top_p": _number(fields, "top_p", 1),
        "top_k": None if fields.get("top_k") in _ALL_TOKENS else _integer(fields, "top_k", 1),
        "seed": None if seed is None else seed % 2**64,
        "stop": [_text(each, "stop") for each in stops if each != ""],
    }
    if options["top_p"] == 0:  # which leaves only the likeliest token
        options |= {"temperature": 0, "top_p": 1}

    stream, stream_options = _switch(fields, "stream"), fields.get("stream_options")
    if stream_options is None:
        stream_options = {}
    elif type(stream_options) is not dict:
        raise _wrong("stream_options", "an object", stream_options)
    _check_known(stream_options, {"include_usage"}, "stream_options.")
    names = {"max_new_tokens": limit, "prompt": prompt_name}
    usage = _switch(stream_options, "include_usage")
    if usage and not stream:
        raise _wrong("stream_options", "left out unless 'stream' is true", stream_options)
    return GenerationRequest(prompts, options, names, stream, usage)


def _message(message: object, where: str) -> dict[str, str]:
    if type(message) is not dict:
        raise _wrong(where, "an object", message)
    _check_known(message, {"role", "content"}, f"{where}.")
    role, content = message.get("role"), message.get("content")
    if type(role) is not str or role not in _ROLES:
        raise _wrong(f"{where}.role", f"one of {', '.join(_ROLES)}", role)
    if type(content) is list:
        content = "\n".join(_text_part(part, f"{where}.content") for part in content)
    return {"role": _ROLES[role], "content": _text(content, f"{where}.content")}


def _text_part(part: object, where: str) -> str:
    match part:
        case {"type": "text", "text": str(text)}:
            return text
    raise _wrong(where, "text, or parts of type 'text'", part)


def _texts(fields: Fields, name: str) -> list[Any]:
    """One text or an array of them, where a text is a string or an array of token ids."""
    value = _required(fields, name)
    if type(value) is str:
        return [_text(value, name)]
    if _is_token_ids(value):
        return [value]
    if type(value) is list and value:
        if all(type(item) is str for item in value):
            return [_text(item, name) for item in value]
        if all(map(_is_token_ids, value)):
            return value
    raise _wrong(name, "a string, an array of token ids, or an array of either", value)


def _is_token_ids(value: object) -> bool:
    return type(value) is list and set(map(type, value)) == {int}


def _text(value: object, name: str) -> str:
    if type(value) is not str:
        raise _wrong(name, "a string", value)
    try:
        value.encode()
    except UnicodeEncodeError:
        raise Refusal(400, f"'{name}' has half of a surrogate pair", param=name) from None
    return value


def _number(fields: Fields, name: str, highest: float) -> float:
    """Both of these default to 1."""
    value = fields.get(name)
    if value is None:
        return 1.0
    if type(value) not in (int, float) or not 0 <= value <= highest:
        raise _wrong(name, f"a number from 0 to {highest}", value)
    return float(value)


def _integer(fields: Fields, name: str, lowest: int) -> int | None:
    value: int | None = fields.get(name)
    if value is not None and (type(value) is not int or not lowest <= value < 2**63):
        raise _wrong(name, f"a 64-bit integer, at least {lowest}", value)
    return value


def _switch(fields: Fields, name: str) -> bool:
    value = fields.get(name)
    if value is not None and type(value) is not bool:
        raise _wrong(name, "true or false", value)
    return bool(value)


def _required(fields: Fields, name: str) -> Any:
    if fields.get(name) is None:
        raise Refusal(400, f"'{name}' is missing", param=name, code="missing_required_parameter")
    return fields[name]


def _check_known(fields: Fields, honoured: Collection[str], prefix: str = "") -> None:
    for name, value in fields.items():
        asks_nothing = value is None or name in _LABELS or value in _IDLE.get(name, ())
        if name not in honoured and not asks_nothing:
            raise _unsupported(prefix + name[:80])


def _unsupported(name: str) -> Refusal:
    message = f"the parameter {name!r} is not supported"
    if idle := _IDLE.get(name):
        message += f", other than as {dumps(idle[0])}"
    return Refusal(400, message, param=name, code="unsupported_parameter")


def _wrong(name: str, expected: str, value: object) -> Refusal:
    message = f"'{name}' must be {expected}: {quoted(value)}"
    return Refusal(400, message, param=name, code="invalid_value")
