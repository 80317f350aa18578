# Generated from _public.py by `make stubs`.
# ruff: noqa: I001
from typing import Any

from . import library as library
from . import recipes as recipes
from . import utils as utils
from ._C import InterpreterError as InterpreterError
from ._C import OpOverload as OpOverload
from ._C import OpOverloadPacket as OpOverloadPacket
from ._C import Tensor as Tensor
from ._C import device as device
from ._C import dtype as dtype
from ._C import layout as layout
from ._C import memory_format as memory_format
from ._C import bool as bool
from ._C import uint8 as uint8
from ._C import int8 as int8
from ._C import int16 as int16
from ._C import int32 as int32
from ._C import int64 as int64
from ._C import float16 as float16
from ._C import bfloat16 as bfloat16
from ._C import float32 as float32
from ._C import float64 as float64
from ._C import complex64 as complex64
from ._C import strided as strided
from ._C import contiguous_format as contiguous_format
from ._C import channels_last as channels_last
from ._C import channels_last_3d as channels_last_3d
from ._C import preserve_format as preserve_format
from ._C import from_dlpack as from_dlpack
from ._C import manual_seed as manual_seed
from ._ops import ops as ops
from ._dispatch.inspection import dispatch_table as dispatch_table
from ._dispatch.keys import DispatchKey as DispatchKey
from ._dispatch.keys import DispatchKeySet as DispatchKeySet
from ._dispatch.local_keys import autocast as autocast
from ._dispatch.local_keys import enable_grad as enable_grad
from ._dispatch.local_keys import exclude_keys as exclude_keys
from ._dispatch.local_keys import get_autocast_dtype as get_autocast_dtype
from ._dispatch.local_keys import include_keys as include_keys
from ._dispatch.local_keys import inference_mode as inference_mode
from ._dispatch.local_keys import is_autocast_enabled as is_autocast_enabled
from ._dispatch.local_keys import is_grad_enabled as is_grad_enabled
from ._dispatch.local_keys import no_grad as no_grad
from ._dispatch.local_keys import set_grad_enabled as set_grad_enabled
from ._dispatch.modes import TorchDispatchMode as TorchDispatchMode
from ._dispatch.override import override as override
from ._dispatch.override import after as after
from ._dispatch.modules import current_module as current_module
from ._dispatch.modules import module_scope as module_scope
from ._dispatch.module_overrides import override_module as override_module
from ._dispatch.profiling import profile as profile
from ._dispatch.threads import get_num_threads as get_num_threads
from ._dispatch.threads import set_num_threads as set_num_threads
from ._dispatch.registration import registrations as registrations
from ._dispatch.schema import parse_schema as parse_schema
from ._torch_api.porting import Tag as Tag
from ._torch_api.porting import _check as _check
from ._torch_api.porting import cuda as cuda
from ._interpreters.errors import Interrupted as Interrupted
from ._interpreters.interpreter import Interpreter as Interpreter
from ._interpreters.pool import InterpreterPool as InterpreterPool
from ._program import Program as Program
from ._program import load_program as load_program
from ._program import trace_program as trace_program
from ._from_torch.exporting import from_torch as from_torch
from ._from_torch.hosting import host_torch as host_torch
from ._tenants.current import current_tenant as current_tenant
from ._tenants.model import Model as Model
from ._tenants.model import load_model as load_model
from ._tenants.weights import load_weights as load_weights
from .text.tenant import Tenant as Tenant

__version__: str

def __getattr__(name: str) -> Any: ...
