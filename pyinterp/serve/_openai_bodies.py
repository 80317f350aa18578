"""The bodies of OpenAI's API with vLLM's additions, and the arguments that they stand for."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta, field

from pyinterp.serve._declared import Fields, wrong

MAX_CHOICES = 128  # prompts times n

type Count = Annotated[int, Meta(ge=1, le=2**31)]
type Share = Annotated[float, Meta(ge=0, le=1)]
type Penalty = Annotated[float, Meta(ge=-2, le=2)]
type TopCount = Annotated[int, Meta(ge=0, le=20)]
type TokenKey = Annotated[str, Meta(pattern=r"^[0-9]{1,9}$")]
type Texts = str | Annotated[list[str | int | list[int]], Meta(min_length=1)]
type Json = dict[str, Any]


class Body(Fields, kw_only=True):
    IGNORED = frozenset(
        "user safety_identifier metadata store service_tier request_id priority prediction "
        "prompt_cache_key prompt_cache_retention".split()
    )
    NAMES: ClassVar[Mapping[str, str]] = {}
    """What it calls the arguments of the tenant's method, where that differs, for errors."""

    model: str
    params: Json = field(default_factory=dict)

    def name_of(self, argument: str) -> str:
        return self.NAMES.get(argument, argument)


def _texts(name: str, value: Texts) -> list[Any]:
    """One text or an array of them, where a text is a string or an array of token ids."""
    if isinstance(value, str):
        return [value]
    kinds = set(map(type, value))
    if len(kinds) > 1:
        raise wrong(name, "must be a string, an array of token ids, or an array of either")
    return [value] if kinds == {int} else value


# Generating


class StreamOptions(Fields):
    IGNORED = frozenset(["include_obfuscation"])

    include_usage: bool = False
    continuous_usage_stats: bool = False


class JsonSchema(Fields):
    IGNORED = frozenset(["name", "description", "strict"])  # A schema is always enforced.

    schema: Json | None = None


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None


class StructuredOutputs(Fields):
    json: Json | None = None
    regex: str | None = None


class Generating(Body, kw_only=True):
    """A sampling parameter that is None takes the model's own default."""

    IDLE: ClassVar = {
        "best_of": (1,),
        "suffix": ("",),
        "modalities": (["text"],),
        "functions": ([],),
        "function_call": ("none", "auto"),
        "echo": (False,),
        "min_tokens": (0,),
        "stop_token_ids": ([],),
        "skip_special_tokens": (True,),
        "include_stop_str_in_output": (False,),
        "use_beam_search": (False,),
        "length_penalty": (1,),
    }

    n: Annotated[int, Meta(ge=1, le=MAX_CHOICES)] = 1
    stream: bool = False
    stream_options: StreamOptions = field(default_factory=StreamOptions)
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Share | None = None
    top_k: Annotated[int, Meta(ge=-1, le=2**31)] | None = None
    min_p: Share | None = None
    repetition_penalty: Annotated[float, Meta(gt=0, le=100)] | None = None
    presence_penalty: Penalty = 0
    frequency_penalty: Penalty = 0
    logit_bias: dict[TokenKey, Annotated[float, Meta(ge=-100, le=100)]] = field(
        default_factory=dict
    )
    ignore_eos: bool = False
    seed: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    stop: str | list[str] = ""
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs = field(default_factory=StructuredOutputs)
    truncate_prompt_tokens: Annotated[int, Meta(ge=-1, le=2**31)] | None = None
    cache_salt: str | None = None

    def prompts(self) -> list[Any]:
        """Each is text, token ids or chat messages, and gets `n` choices."""
        raise NotImplementedError

    def options(self) -> Json:
        """The keywords of Tenant.generate, but for `seed` and `cache_salt`."""
        if self.stream_options.include_usage and not self.stream:
            raise wrong("stream_options", "must be left out unless 'stream' is true")
        same = (
            "temperature top_p top_k min_p repetition_penalty presence_penalty frequency_penalty "
            "ignore_eos truncate_prompt_tokens"
        )
        options = {name: getattr(self, name) for name in same.split()} | {
            "logit_bias": {int(token): bias for token, bias in self.logit_bias.items()},
            "stop": list(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop)),
            "json_schema": self._schema(),
            "regex": self.structured_outputs.regex,
        }
        if self.top_p == 0:  # which leaves only the likeliest token
            options |= {"temperature": 0, "top_p": 1}
        return options

    def _schema(self) -> Json | None:
        form = self.response_format
        if form is None or form.type == "text":
            return self.structured_outputs.json
        if self.structured_outputs.json is not None:
            raise wrong("structured_outputs", "cannot be given with 'response_format'")
        if (form.type == "json_schema") != (form.json_schema is not None):
            raise wrong("response_format", "has 'json_schema' if, and only if, that is its type")
        schema = form.json_schema.schema if form.json_schema else None
        return {"type": "object"} if schema is None else schema


_GRAMMAR_NAMES = {"json_schema": "response_format", "regex": "structured_outputs.regex"}


class Completion(Generating, kw_only=True):
    NAMES: ClassVar = _GRAMMAR_NAMES | {"max_new_tokens": "max_tokens"}
    IDLE: ClassVar = Generating.IDLE | {
        "tools": ([],),
        "tool_choice": ("none", "auto"),
        "parallel_tool_calls": (False, True),
        "top_logprobs": (0,),
    }

    prompt: Texts
    max_tokens: Annotated[int, Meta(ge=0, le=2**31)] = 16
    logprobs: TopCount | bool = False  # LangChain sends false.
    echo: bool = False

    def prompts(self) -> list[Any]:
        prompts = _texts("prompt", self.prompt)
        if len(prompts) * self.n > MAX_CHOICES:
            raise wrong("prompt", f"and 'n' may ask for at most {MAX_CHOICES} choices")
        return prompts

    def options(self) -> Json:
        if self.max_tokens == 0 and not self.echo:
            raise wrong("max_tokens", "may be 0 only with 'echo'")
        count = None if self.logprobs is False else int(self.logprobs)
        options = super().options() | {"max_new_tokens": self.max_tokens, "logprobs": count}
        # `generate` takes no request that asks for nothing, so an echo alone is scored too.
        if self.echo and (count is not None or self.max_tokens == 0):
            options["prompt_logprobs"] = count or 0
        return options


class TextPart(msgspec.Struct):
    type: Literal["text"]
    text: str


class Message(Fields):
    # The clients' own notes on an earlier answer.
    IGNORED = frozenset(["annotations", "parsed", "provider_specific_fields"])

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[TextPart] | None = None
    name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[Json] = field(default_factory=list)
    tool_call_id: str | None = None


type Messages = Annotated[list[Message], Meta(min_length=1)]


_TEMPLATE_OPTIONS = (
    "tools chat_template_kwargs continue_final_message add_generation_prompt".split()
)


class Chat(Generating, kw_only=True):
    NAMES: ClassVar = _GRAMMAR_NAMES | {"max_new_tokens": "max_tokens", "prompt": "messages"}

    messages: Messages
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    logprobs: bool = False
    top_logprobs: TopCount = 0
    tools: list[Json] | None = None  # Templates print them, so they stay as they came.
    tool_choice: Literal["none", "auto", "required"] | Json | None = None
    parallel_tool_calls: bool = True
    chat_template_kwargs: Json | None = None
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None

    def name_of(self, argument: str) -> str:
        if argument == "max_new_tokens" and self.max_completion_tokens:
            return "max_completion_tokens"
        return super().name_of(argument)

    def prompts(self) -> list[Any]:
        return [msgspec.to_builtins(self.messages)]

    def options(self) -> Json:
        limit = self.max_completion_tokens or self.max_tokens
        if self.max_tokens not in (None, limit):
            raise wrong("max_tokens", "cannot be given with 'max_completion_tokens'")
        if self.top_logprobs and not self.logprobs:
            raise wrong("top_logprobs", "needs 'logprobs' to be true")
        same = [*_TEMPLATE_OPTIONS, "tool_choice", "parallel_tool_calls"]
        return (
            super().options()
            | {name: getattr(self, name) for name in same}
            | {"max_new_tokens": limit, "logprobs": self.top_logprobs if self.logprobs else None}
        )


# Encoders


class Encoding(Body, kw_only=True):
    truncate_prompt_tokens: Literal[-1] | None = None  # cut a long text to the model's context

    @property
    def truncate(self) -> bool:
        return self.truncate_prompt_tokens is not None


class Classification(Encoding, kw_only=True):
    NAMES: ClassVar = {"texts": "input"}

    input: Texts

    def texts(self) -> list[Any]:
        return _texts("input", self.input)


class Embedding(Classification, kw_only=True):
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Count | None = None
    prompt_name: str | None = None


class Passage(Fields):
    text: str


class Rerank(Encoding, kw_only=True):
    IDLE: ClassVar = {"rank_fields": (["text"],)}

    query: str
    documents: Annotated[list[str | Passage], Meta(min_length=1)]
    top_n: Annotated[int, Meta(ge=0, le=2**31)] = 0  # 0 is all
    return_documents: bool = True

    def texts(self) -> list[str]:
        return [each if isinstance(each, str) else each.text for each in self.documents]


# Tokens


class Tokenize(Body, kw_only=True):
    IDLE: ClassVar = {"return_token_strs": (False,)}

    prompt: str | None = None
    messages: Messages | None = None
    add_special_tokens: bool = True
    tools: list[Json] | None = None
    chat_template_kwargs: Json | None = None
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None

    def arguments(self) -> Json:
        """Those of `prompt_tokens`."""
        if (self.prompt is None) == (self.messages is None):
            raise wrong("prompt", "or 'messages' must be given, and not both")
        prompt = self.prompt if self.messages is None else msgspec.to_builtins(self.messages)
        same = [*_TEMPLATE_OPTIONS, "add_special_tokens"]
        return {"prompt": prompt} | {name: getattr(self, name) for name in same}


class Detokenize(Body, kw_only=True):
    tokens: list[int]
