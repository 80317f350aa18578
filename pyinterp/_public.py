"""The public names of the package, under the module that defines each.

`pyinterp.__init__` imports a module on the first use of one of its names, and
tools/package_stub.py writes `__init__.pyi` from this table. The names that only spell PyTorch's
functions are in `_torch_api.names`.
"""

_NAMES = {
    "_C": """
    InterpreterError OpOverload OpOverloadPacket Size Tensor device dtype layout memory_format
    bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64
    strided contiguous_format channels_last channels_last_3d preserve_format
    from_dlpack manual_seed
    """,
    "_ops": "ops",
    "_dispatch.inspection": "dispatch_table",
    "_dispatch.keys": "DispatchKey DispatchKeySet",
    "_dispatch.local_keys": """
    autocast enable_grad exclude_keys get_autocast_dtype include_keys inference_mode
    is_autocast_enabled is_grad_enabled no_grad set_grad_enabled
    """,
    "_dispatch.modes": "TorchDispatchMode",
    "_dispatch.override": "override after",
    "_dispatch.modules": "current_module module_scope",
    "_dispatch.module_overrides": "override_module",
    "_dispatch.profiling": "profile",
    "_dispatch.tags": "Tag",
    "_dispatch.threads": "get_num_threads set_num_threads",
    "_dispatch.registration": "registrations",
    "_dispatch.schema": "parse_schema",
    "_torch_api.porting": "_check cuda",
    "_interpreters.errors": "Interrupted",
    "_interpreters.interpreter": "Interpreter",
    "_interpreters.pool": "InterpreterPool",
    "_program": "Program",
    "_program.loader": "load_program",
    "_program.tracer": "trace_program",
    "_from_torch.exporting": "from_torch",
    "_from_torch.hosting": "host_torch",
    "_tenants.current": "current_tenant",
    "_tenants.current_request": "current_request",
    "_tenants.model": "Model load_model",
    "_tenants.weights": "load_weights",
    "_tenants.tenant": "Tenant",
}

HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
PACKAGES = ("library", "recipes", "utils")
