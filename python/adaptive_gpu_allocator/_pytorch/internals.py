"""PyTorch's private symbols. No other file of the package names one.

Each symbol is in PyTorch 2.4 to 2.16, unless `since` gives a later first version. Importing this
file never fails for a missing symbol: the two `check_for_` functions report it.

Most entries are PyTorch's own objects, looked up once, so using them costs no extra call.
"""

import ctypes
import functools
import importlib
import inspect
import operator
import re
import sys
from collections.abc import Callable
from typing import Any

import torch

from .patching import Function, Patches

VERSION = tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2])
# Migration depends on this file, so a version is added here once the tests pass on it.
OLDEST = (2, 4)
NEWEST = (2, 16)


class MissingSymbolError(ImportError):
    def __init__(self, path: str) -> None:
        releases = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
        super().__init__(
            f"PyTorch {torch.__version__} lacks {path}; use an official release from {releases}"
        )


def _resolve(path: str) -> Any:
    """Raises ImportError if there is no such module or attribute."""
    if path in sys.modules:
        return sys.modules[path]
    owner, _, name = path.rpartition(".")
    try:
        return getattr(_resolve(owner), name)
    except AttributeError:
        return importlib.import_module(path)


class Symbol:
    """A symbol that is looked up at each use, since it is patched, changes or appears late."""

    def __init__(
        self, path: str, since: tuple[int, int] = OLDEST, used_in: str | None = None
    ) -> None:
        """`used_in` is for an attribute that PyTorch sets only later. It names a function whose
        code uses the attribute, which shows that this version has it."""
        self.path, self.since, self.used_in = path, since, used_in
        self.name = path.rpartition(".")[2]

    @property
    def owner(self) -> Any:
        return _resolve(self.path.rpartition(".")[0])

    def exists(self) -> bool:
        try:
            if self.used_in:
                return self.name in inspect.unwrap(_resolve(self.used_in)).__code__.co_names
            _resolve(self.path)
        except (AttributeError, ImportError):
            return False
        return True

    def get(self) -> Any:
        try:
            return _resolve(self.path)
        except ImportError:
            raise MissingSymbolError(self.path) from None

    def wrap(self, patches: Patches, replacement: Function, *first: object) -> None:
        """As Patches.wrap(). Does nothing in a version of PyTorch that predates the symbol."""
        if self.since <= VERSION or self.exists():
            patches.wrap(self.owner, self.name, replacement, *first)


class _CppSymbol(Symbol):
    """A C++ function that has no binding. Its path is its mangled name."""

    def exists(self) -> bool:
        return hasattr(ctypes.PyDLL(torch._C.__file__), self.path)

    def get(self) -> Any:
        return getattr(ctypes.PyDLL(torch._C.__file__), self.path)


class Table:
    """The symbols that one feature needs. Each method adds one, and takes Symbol's options."""

    def __init__(self) -> None:
        self.symbols: list[Symbol] = []

    def symbol(self, path: str, **options: Any) -> Symbol:
        self.symbols.append(Symbol(path, **options))
        return self.symbols[-1]

    def value(self, path: str, **options: Any) -> Any:
        """Returns PyTorch's object. If that is missing, returns a function that says so."""
        symbol = self.symbol(path, **options)
        return symbol.get() if symbol.exists() else lambda *args, **kwargs: symbol.get()

    def getter(self, path: str, **options: Any) -> Callable[[Any], Any]:
        """Returns a function that reads the attribute from an instance."""
        return operator.attrgetter(self.symbol(path, **options).name)

    def method(self, path: str, **options: Any) -> Callable[[Any], Any]:
        """Returns a function that calls the method of an instance, with no arguments."""
        return operator.methodcaller(self.symbol(path, **options).name)

    def variable(self, path: str, **options: Any) -> Callable[[], Any]:
        """Returns a function that reads the current value of a module's variable."""
        symbol = self.symbol(path, **options)
        try:
            return functools.partial(getattr, symbol.owner, symbol.name)
        except ImportError:
            return symbol.get

    def check(self) -> None:
        """Raises MissingSymbolError for a symbol that this version should have, and lacks."""
        for symbol in self.symbols:
            if symbol.since <= VERSION and not symbol.exists():
                raise MissingSymbolError(symbol.path)


EXPLICIT = Table()  # for the explicit API, and for migration too
EXPLICIT_CUDA = Table()  # the same, but absent from builds of PyTorch for the CPU alone
MIGRATION = Table()
DDP = Table()  # for pytorch_ddp.py
ON_DEMAND = Table()  # looked up only when a program needs them


def check_for_explicit_api() -> None:
    EXPLICIT.check()
    if torch.version.cuda:
        EXPLICIT_CUDA.check()


def check_for_migration() -> None:
    check_for_explicit_api()
    MIGRATION.check()


# The explicit API and migration.

DisableTorchFunction = EXPLICIT.value("torch._C.DisableTorchFunction")
TensorBase = EXPLICIT.value("torch._C.TensorBase")
parse_module_to = EXPLICIT.value("torch._C._nn._parse_to")
default_device = EXPLICIT.variable("torch.utils._device.CURRENT_DEVICE")
device_constructors = EXPLICIT.value("torch.utils._device._device_constructors")
swap_tensor_impl = EXPLICIT.value("torch._C._swap_tensor_impl")
fix_weakref = (EXPLICIT if VERSION < (2, 10) else ON_DEMAND).value("torch.Tensor._fix_weakref")
base_of = EXPLICIT.getter("torch.Tensor._base")
BACKWARD_HOOKS = EXPLICIT.symbol("torch.Tensor._backward_hooks")
POST_ACCUMULATE_HOOKS = EXPLICIT.symbol("torch.Tensor._post_accumulate_grad_hooks")
clear_cufft_plans = EXPLICIT.value("torch._cufft_clear_plan_cache")
clear_cublas_workspaces = EXPLICIT_CUDA.value("torch._C._cuda_clearCublasWorkspaces")


# Migration: tensors.

StorageBase = MIGRATION.value("torch._C.StorageBase")
NormBase = MIGRATION.value("torch.nn.modules.batchnorm._NormBase")
version_of: Callable[[torch.Tensor], int] = MIGRATION.getter("torch.Tensor._version")
is_view: Callable[[torch.Tensor], bool] = MIGRATION.method("torch.Tensor._is_view")
sparse_values: Callable[[torch.Tensor], torch.Tensor] = MIGRATION.method("torch.Tensor._values")
make_subclass: Callable[..., torch.Tensor] = MIGRATION.value("torch.Tensor._make_subclass")
zero_tensor: Callable[..., torch.Tensor] = MIGRATION.value("torch._efficientzerotensor")
internal_overlap = MIGRATION.value("torch._debug_has_internal_overlap")
tensor_to_str = MIGRATION.value("torch._tensor_str._str")
is_functorch_wrapper = MIGRATION.value("torch._C._functorch.is_functorch_wrapped_tensor")
unwrap_functorch: Callable[..., torch.Tensor] = MIGRATION.value("torch._C._functorch.get_unwrapped")
tree_leaves = MIGRATION.value("torch.utils._pytree.tree_leaves")
tree_map_only = MIGRATION.value("torch.utils._pytree.tree_map_only")
SIZE_QUERIES = (
    MIGRATION.value("torch.Tensor._nested_tensor_size"),
    MIGRATION.value("torch.Tensor._nested_tensor_storage_offsets"),
    MIGRATION.value("torch.Tensor._nested_tensor_strides"),
    MIGRATION.value("torch._shape_as_tensor"),
)
SEQUENCE_PACKING = (
    MIGRATION.value("torch._pack_padded_sequence"),
    MIGRATION.value("torch._pad_packed_sequence"),
)

# Migration: modes.

EnableTorchFunction = MIGRATION.value("torch._C._EnableTorchFunction")
function_modes = MIGRATION.value("torch.overrides._get_current_function_mode_stack")
count_function_modes = MIGRATION.value("torch._C._len_torch_function_stack")
push_function_mode = MIGRATION.value("torch._C._push_on_torch_function_stack")
pop_function_mode = MIGRATION.value("torch._C._pop_torch_function_stack")
DeviceContext = MIGRATION.value("torch.utils._device.DeviceContext")
TorchDispatchMode = MIGRATION.value("torch.utils._python_dispatch.TorchDispatchMode")
count_dispatch_modes = MIGRATION.value("torch._C._len_torch_dispatch_stack")
push_dispatch_mode = MIGRATION.value("torch.utils._python_dispatch._push_mode")
pop_dispatch_mode = MIGRATION.value("torch.utils._python_dispatch._pop_mode")
SHOULD_SKIP_DYNAMO = MIGRATION.symbol(
    "torch.utils._python_dispatch.TorchDispatchMode._should_skip_dynamo", since=(2, 11)
)

# Migration: the dispatcher.

OpOverload = MIGRATION.value("torch._ops.OpOverload")
OpOverloadPacket = MIGRATION.value("torch._ops.OpOverloadPacket")
schema_of = MIGRATION.getter(
    "torch._ops.OpOverload._schema", used_in="torch._ops.OpOverload.__init__"
)
qualified_name_of = MIGRATION.getter(
    "torch._ops.OpOverloadPacket._qualified_op_name", used_in="torch._ops.OpOverloadPacket.__init__"
)
all_op_names = MIGRATION.value("torch._C._dispatch_get_all_op_names")
ops_registered_for = MIGRATION.value("torch._C._dispatch_get_registrations_for_dispatch_key")
has_kernel = MIGRATION.value("torch._C._dispatch_has_kernel")
has_kernel_for = MIGRATION.value("torch._C._dispatch_has_computed_kernel_for_dispatch_key")
dispatch_library = MIGRATION.value("torch._C._dispatch_library")
set_key_included = MIGRATION.value("torch._C._dispatch_tls_set_dispatch_key_included")
set_key_excluded = MIGRATION.value("torch._C._dispatch_tls_set_dispatch_key_excluded")
is_key_excluded: Callable[..., bool] = MIGRATION.value(
    "torch._C._dispatch_tls_is_dispatch_key_excluded"
)
PYTHON_SNAPSHOT_KEY = MIGRATION.value("torch._C.DispatchKey.PythonTLSSnapshot")
VIEW_KEY = MIGRATION.value("torch._C.DispatchKey.ADInplaceOrView")
AUTOCAST_IPU_KEY = MIGRATION.value("torch._C.DispatchKey.AutocastIPU")
is_any_autocast_enabled = MIGRATION.value("torch._C._is_any_autocast_enabled")
is_math_attention_enabled = MIGRATION.value("torch._C._get_math_sdp_enabled")
enable_math_attention = MIGRATION.value("torch._C._set_sdp_use_math")
SET_DETERMINISTIC = MIGRATION.symbol("torch._C._set_deterministic_algorithms")
SET_CUDNN_DETERMINISTIC = MIGRATION.symbol("torch._C._set_cudnn_deterministic")

# Migration: autograd.

current_graph_task_id = MIGRATION.value("torch._C._current_graph_task_id")  # -1 outside backward()
run_backward = MIGRATION.value("torch.autograd.Variable._execution_engine.run_backward")
ENGINE_RUN_BACKWARD = MIGRATION.symbol("torch.autograd._engine_run_backward")
FOREACH_DEVICES = MIGRATION.symbol("torch.optim.optimizer._get_foreach_kernels_supported_devices")
WILL_EXECUTE_NODE = MIGRATION.symbol("torch._C._will_engine_execute_node")
FunctionBase = MIGRATION.value("torch._C._FunctionBase")
SingleLevelFunction = MIGRATION.value("torch.autograd.function._SingleLevelFunction")
backward_class_of = MIGRATION.getter("torch.autograd.Function._backward_cls")
FORWARD_CLASS = MIGRATION.symbol("torch.autograd.Function._backward_cls._forward_cls")
sequence_number_of = MIGRATION.method("torch._C._FunctionBase._sequence_nr")
REGISTER_HOOK_DICT = MIGRATION.symbol("torch._C._FunctionBase._register_hook_dict")
INPUT_METADATA = MIGRATION.symbol("torch._C._FunctionBase._input_metadata", since=(2, 5))
WRAPPED_NODE = MIGRATION.symbol("torch._C._functions.CopySlices._wrapped_node", since=(2, 14))
# A node has two attributes for each tensor that it saves. One node serves as the sample.
SAVED_PREFIX, RAW_SAVED_PREFIX = (
    MIGRATION.symbol("torch._C._functions.MulBackward0._saved_self").name.removesuffix("self"),
    MIGRATION.symbol("torch._C._functions.MulBackward0._raw_saved_self").name.removesuffix("self"),
)
PUSH_SAVED_TENSOR_HOOKS = MIGRATION.symbol("torch._C._autograd._push_saved_tensors_default_hooks")
pop_saved_tensor_hooks = MIGRATION.value("torch._C._autograd._pop_saved_tensors_default_hooks")
get_creation_meta = MIGRATION.value("torch._C._autograd._get_creation_meta")
set_creation_meta = MIGRATION.value("torch._C._autograd._set_creation_meta")
preserve_version = MIGRATION.value("torch.autograd.grad_mode._unsafe_preserve_version_counter")
CHECKPOINT_CHECKS = MIGRATION.symbol("torch.utils.checkpoint._allowed_determinism_checks_to_fns")

# Migration: code that a move would break.

are_transforms_active = MIGRATION.value("torch._C._are_functorch_transforms_active")
tracing_state = MIGRATION.value("torch._C._get_tracing_state")
forward_ad_level = MIGRATION.variable("torch.autograd.forward_ad._current_level")  # -1 outside
UNSAFE_MODULES = (MIGRATION.symbol("torch._functorch").path, MIGRATION.symbol("torch._utils").path)
# How the names of an optimizer's grouped steps begin. Adam serves as the sample.
GROUPED_STEP_PREFIXES = (
    MIGRATION.symbol("torch.optim.adam._multi_tensor_adam").name.removesuffix("adam"),
    MIGRATION.symbol("torch.optim.adam._fused_adam").name.removesuffix("adam"),
)

# Migration: TorchScript and tracing.

ScriptClass = MIGRATION.value("torch._C.ScriptClass")
ScriptFunction = MIGRATION.value("torch._C.ScriptFunction")
ScriptMethod = MIGRATION.value("torch._C.ScriptMethod")
ScriptObject = MIGRATION.value("torch._C.ScriptObject")
register_script_builtin = MIGRATION.value("torch.jit._builtins._register_builtin")
TRACERS = (
    MIGRATION.symbol("torch.jit._trace.trace"),
    MIGRATION.symbol("torch.jit._get_trace_graph"),
)

# Migration: CUDA. These calls take a GPU's true index.

Event = MIGRATION.value("torch._C.Event")
Generator = MIGRATION.value("torch._C.Generator")
Stream = MIGRATION.value("torch._C.Stream")
CudaEvent = MIGRATION.value("torch._C._CudaEventBase")
CudaStream = MIGRATION.value("torch._C._CudaStreamBase")
cuda_set_device = MIGRATION.value("torch._C._cuda_setDevice")
cuda_synchronize = MIGRATION.value("torch._C._cuda_synchronize")
cuda_current_stream = MIGRATION.value("torch._C._cuda_getCurrentStream")
cuda_set_stream = MIGRATION.value("torch._C._cuda_setStream")
cuda_has_context = MIGRATION.value("torch._C._cuda_hasPrimaryContext")
cuda_sync_debug_mode = MIGRATION.value("torch._C._cuda_get_sync_debug_mode")
cuda_memory_stats = MIGRATION.value("torch._C._cuda_memoryStats")
cuda_reset_peak_stats = MIGRATION.value("torch._C._cuda_resetPeakMemoryStats")
cuda_reset_total_stats = MIGRATION.value("torch._C._cuda_resetAccumulatedMemoryStats")
cuda_memory_info = MIGRATION.value("torch._C._cudart.cudaMemGetInfo")
device_index_of = MIGRATION.value("torch.cuda._utils._get_device_index")
nvml_uuids = MIGRATION.value("torch.cuda._raw_device_uuid_nvml")
NVML_DEVICE_COUNT = MIGRATION.symbol("torch.cuda._device_count_nvml")
CUDA_DEVICE_COUNT = MIGRATION.symbol("torch._C._cuda_getDeviceCount")
CUDA_INITIALIZED = MIGRATION.symbol("torch.cuda._initialized")
# PyTorch defines this function when it initialises CUDA.
CUDA_PROPERTIES = MIGRATION.symbol(
    "torch.cuda._get_device_properties", used_in="torch.cuda.get_device_properties"
)
is_initializing_cuda: Callable[[], bool] = functools.partial(
    hasattr,
    MIGRATION.value("torch.cuda._tls"),
    MIGRATION.symbol("torch.cuda._tls.is_initializing", used_in="torch.cuda._lazy_init").name,
)


def cuda_device_count() -> int:
    return int(CUDA_DEVICE_COUNT.get()())


def cuda_properties(ordinal: int) -> Any:
    """CUDA must have been initialised."""
    return CUDA_PROPERTIES.get()(ordinal)


# Migration: the parts of torch.cuda that it patches.

LAZY_INIT = MIGRATION.symbol("torch.cuda._lazy_init")
LAZY_INIT_IMPORTS = (
    MIGRATION.symbol("torch.cuda.memory._lazy_init"),
    MIGRATION.symbol("torch.cuda.random._lazy_init"),
)
NVML_INDICES = (
    MIGRATION.symbol("torch.cuda._get_nvml_device_index"),
    MIGRATION.symbol("torch.cuda.memory._get_nvml_device_index"),
)
DEVICE_EXCHANGES = (
    MIGRATION.symbol("torch.cuda._exchange_device"),
    MIGRATION.symbol("torch.cuda._maybe_exchange_device"),
    MIGRATION.symbol("torch._C._accelerator_exchangeDevice", since=(2, 8)),
    MIGRATION.symbol("torch._C._accelerator_maybeExchangeDevice", since=(2, 8)),
)
# These count the GPUs, or read their properties, from C++. That starts the driver.
DRIVER_STARTERS = (
    CUDA_DEVICE_COUNT,
    MIGRATION.symbol("torch._C._cuda_getCublasLtWorkspaceSize", since=(2, 13)),
    MIGRATION.symbol("torch._C._cuda_getCublasWorkspaceSize", since=(2, 13)),
    MIGRATION.symbol("torch._C._get_accelerator"),
    MIGRATION.symbol("torch._C._show_config"),
    MIGRATION.symbol("torch.autograd._supported_activities"),
)
ATTENTION_QUERIES = (
    MIGRATION.symbol("torch._C._can_use_cudnn_attention", since=(2, 5)),
    MIGRATION.symbol("torch._C._can_use_flash_attention"),
    MIGRATION.symbol("torch._C._can_use_mem_efficient_attention"),
)
JITERATOR_LAUNCH = MIGRATION.symbol("torch._C._cuda_jiterator_compile_and_launch_kernel")
# Programs call these, though they are private.
CUDA_SLEEP = MIGRATION.symbol("torch.cuda._sleep")
RECORD_MEMORY_HISTORY = MIGRATION.symbol("torch.cuda.memory._record_memory_history")
SNAPSHOT = MIGRATION.symbol("torch.cuda.memory._snapshot")
DUMP_SNAPSHOT = MIGRATION.symbol("torch.cuda.memory._dump_snapshot")


# torch::utils::set_requires_device_init(c10::DeviceType, bool)
REQUIRE_DEVICE_INIT = _CppSymbol("_ZN5torch5utils24set_requires_device_initEN3c1010DeviceTypeEb")
MIGRATION.symbols.append(REQUIRE_DEVICE_INIT)


# On demand.

# Looking this up imports the compiler, which takes seconds.
COMPILER_DEVICE_PROPERTIES = ON_DEMAND.symbol(
    "torch._dynamo.device_interface.caching_worker_device_properties"
)
LOAD_STORAGE = ON_DEMAND.symbol("torch.storage._load_from_bytes")  # pickles of tensors call it


# DistributedDataParallel.

_WRAPPER = "torch.nn.parallel.DistributedDataParallel"
DDP_COMM_HOOKS = DDP.symbol(f"{_WRAPPER}._comm_hooks", used_in=f"{_WRAPPER}.__init__")
DDP_HAS_REBUILT_BUCKETS = DDP.symbol(
    f"{_WRAPPER}._has_rebuilt_buckets", used_in=f"{_WRAPPER}.__init__"
)
DDP_HAS_QUEUED_ALLREDUCE = DDP.symbol(
    f"{_WRAPPER}._static_graph_delay_allreduce_enqueued", used_in=f"{_WRAPPER}._set_static_graph"
)
