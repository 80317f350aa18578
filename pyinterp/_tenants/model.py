"""A model: loaded once in the main interpreter, and run by any number of tenants."""

import gc
import inspect
import os
import sys
import weakref
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyinterp
from pyinterp import Program, Tensor
from pyinterp._engine.scheduler import Scheduler
from pyinterp._errors import UsageError as UsageError
from pyinterp._errors import blame
from pyinterp._interpreters import pickling
from pyinterp._program.decoder import Decoder, DecoderFitter
from pyinterp._program.folder import GENERATION, PROGRAM, read_manifest
from pyinterp._program.loader import load_file
from pyinterp._tenants.current import MODEL_MODULE
from pyinterp._tenants.model_cache import exported, model_path
from pyinterp._tenants.params import is_plain
from pyinterp._tenants.siblings import Siblings, naming_lock
from pyinterp._tenants.signature import ProgramSignature, Signature, path_of
from pyinterp._tenants.signature import TensorSpec as TensorSpec
from pyinterp._tenants.snapshot import read_source
from pyinterp.text.model import TextModel

if TYPE_CHECKING:
    from pyinterp._tenants.current import SharedModel


class ModelFile:
    """A Python model's file, and its modules in the main interpreter, which end with this."""

    def __init__(self, path: Path) -> None:
        self.source = read_source(path, "model")
        with naming_lock:
            self.package = _package_name(self.source[0])
            self.siblings = Siblings(self.package, self.source, temporary=True)
        self.siblings.add(MODEL_MODULE, self.source)
        self.close = weakref.finalize(self, _free_modules, self.siblings)
        self.close.atexit = False


def _package_name(file: str) -> str:
    """The same in every run, since pickles on disk hold it, unless the file is loaded twice."""
    name = f"__model_{zlib.crc32(os.fsencode(os.path.realpath(file))):08x}__"
    while name in sys.modules:
        name += "_"
    return name


def _free_modules(siblings: Siblings) -> None:
    siblings.close()
    # A module's functions and its globals refer to each other. The collector counts objects, not
    # bytes, so it may not come by itself for a module that holds a few large tensors.
    gc.collect()


class Model:
    """What `load_model` gives. Its weights are frozen, and all its tenants share them.

    `inputs` and `outputs` map names to a `dtype` and a `shape`. `program` is None for a model
    written in Python, and `folder` is None unless the model came from `pyinterp export`.
    """

    __module__ = "pyinterp"

    def __init__(
        self,
        signature: Signature,
        *,
        program: Program | None = None,
        text: TextModel | None = None,
        decoder: Decoder | None = None,
        file: ModelFile | None = None,
        loaded: Any = None,
    ) -> None:
        self.inputs, self.outputs = signature.inputs, signature.outputs
        self.program, self._text = program, text
        self._decoder, self._scheduler = decoder, Scheduler()
        self.folder = str(text.folder) if text else None
        self._signature, self._file, self._loaded = signature, file, loaded
        # Now, while the model's modules still have the names by which pickle finds its classes.
        self._pickled = None if is_plain(loaded) else pickling.dumps(loaded)
        self._adapter_cache: dict[Any, Any] = {}  # See read_adapter.

    @property
    def weights(self) -> Any:
        """A program's weights by name, or what the model's `load()` returned."""
        return self._loaded if self.program is None else self.program.weights

    def check(self, inputs: Mapping[str, Any]) -> None:
        """Raise ValueError unless the inputs are what the model declares."""
        self._signature.arguments(inputs)

    def _shared(self) -> SharedModel:
        return {
            "inputs": {name: (spec.dtype, spec.shape) for name, spec in self.inputs.items()},
            "outputs": {name: (spec.dtype, spec.shape) for name, spec in self.outputs.items()},
            "program": self.program,
            "package": self._file.package if self._file else "",
            "source": self._file.source if self._file else None,
            "weights": self._pickled or self._loaded,
            "pickled": self._pickled is not None,
        }

    def __repr__(self) -> str:
        return f"<pyinterp.Model ({', '.join(self.inputs)}) -> {', '.join(self.outputs) or '?'}>"

    def __reduce__(self) -> Any:
        raise TypeError(
            "a Model stays in the main interpreter; a tenant has current_tenant().model"
        )


def load_model(model: str | os.PathLike[str] | Program) -> Model:
    """A model from a .py file, a .pt2 file, a folder from `pyinterp export`, or a Program.

    A name on Hugging Face, such as "organisation/model", or a folder downloaded from there, is
    exported into a cache on its first use, which alone needs PyTorch.
    """
    if isinstance(model, Program):
        return Model(ProgramSignature(model), program=model)
    if not isinstance(model, str | os.PathLike):
        raise TypeError(
            f"load_model takes a path or a Program, not {type(model).__name__}; "
            "pyinterp.from_torch makes a Program of a PyTorch module"
        )
    path = exported(model_path(model) if isinstance(model, str) else Path(model))
    if path.is_dir():
        try:
            manifest = read_manifest(path)
        except ValueError as error:
            raise UsageError(str(error)) from None
        fit = DecoderFitter(manifest.max_length or 0) if manifest.task == GENERATION else None
        program = _load_program(path / PROGRAM, fit)
        text = TextModel(program, manifest, path.absolute())
        return Model(
            ProgramSignature(program),
            program=program,
            text=text,
            decoder=fit.decoder(program) if fit else None,
        )
    if path.suffix.lower() == ".py":
        return _load_python(path)
    if path.suffix.lower() == ".pt2":
        return load_model(_load_program(path))
    path.stat()
    raise UsageError(
        f"{path}: a model is a .py file, a .pt2 file from torch.export.save, a folder, or a "
        "name on Hugging Face"
    )


def _load_program(path: Path, fit: DecoderFitter | None = None) -> Program:
    try:
        return load_file(path, fit)
    except (ValueError, RuntimeError) as error:
        raise UsageError(str(error)) from None


def _load_python(path: Path) -> Model:
    file = ModelFile(path)
    try:
        names = vars(file.siblings.run(MODEL_MODULE))
        for name, form in (("load", "load()"), ("forward", "forward(weights, **inputs)")):
            if not callable(names.get(name)):
                raise UsageError(f"{path}: a model file must define {form}")
        signature = _signature(path, names)
        return Model(signature, file=file, loaded=_frozen(names["load"]()))
    except Exception as error:
        blame(error, "model")
        raise
    finally:
        file.siblings.give_up_plain_names()


def _signature(path: Path, names: Mapping[str, Any]) -> Signature:
    inputs, outputs = (_declared(path, name, names.get(name, {})) for name in ("INPUTS", "OUTPUTS"))
    parameters = list(inspect.signature(names["forward"]).parameters.values())[1:]
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    optional = {p.name for p in named if p.default is not p.empty}
    accepted = dict.fromkeys([*(path_of(name)[0] for name in inputs), *(p.name for p in named)])
    return Signature(
        inputs,
        outputs,
        required=[name for name in accepted if name not in optional],
        accepted=None if takes_any and not inputs else accepted,
    )


def _declared(path: Path, variable: str, table: Any) -> dict[str, TensorSpec]:
    form = '{"x": (pyinterp.float32, ["batch", 3])}'
    specs = {}
    items: Iterable[Any] = table.items() if isinstance(table, dict) else [table]
    for item in items:
        match item:
            case (str(name), (pyinterp.dtype() as dtype, [*shape])) if all(
                isinstance(size, int | str) for size in shape
            ):
                specs[name] = TensorSpec(dtype, tuple(shape))
            case _:
                raise UsageError(f"{path}: {variable} must look like {form}; it has {item!r}")
    return specs


def _frozen(loaded: object) -> object:
    """Freeze what load() returned: a tenant that wrote to it would change the others' results."""
    frozen: dict[object, Tensor] = {}

    def freeze(item: object) -> object:
        if not isinstance(item, Tensor):
            return item
        view = (item.data_ptr(), item.dtype, item.shape, item.stride())
        if view not in frozen:  # Freezing may copy, and tied weights must stay one tensor.
            frozen[view] = item.freeze()
        return frozen[view]

    # The pickler that carries objects to a tenant finds every tensor that would be shared.
    return pickling.loads(tuple(map(freeze, pickling.dumps(loaded))))
