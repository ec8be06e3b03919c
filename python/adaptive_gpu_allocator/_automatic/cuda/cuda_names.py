"""Every public name of torch.cuda and torch.accelerator, and what becomes of a call to it.

The table covers all supported versions of PyTorch, so each version lacks some of these names.
"""

import enum
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

from ..._pytorch import internals


class Kind(enum.Enum):
    HARMLESS = enum.auto()  # not patched: it reaches a GPU only through patched names
    ANSWERED = enum.auto()  # by AGA, on both sides of a move
    STEERED = enum.auto()  # to the granted GPU; the stand-in has an answer of its own
    WAITS = enum.auto()  # for a GPU


class Name(NamedTuple):
    module: ModuleType
    name: str
    section: str
    kind: Kind | None  # None if the table does not know it

    @property
    def value(self) -> Any:
        return getattr(self.module, self.name)

    @property
    def path(self) -> str:
        return f"{self.section}.{self.name}"


_LEGACY_TYPES = " ".join(
    f"{element}Tensor {element}Storage"
    for element in (
        *("BFloat16", "Bool", "Byte", "Char", "ComplexDouble", "ComplexFloat"),
        *("Double", "Float", "Half", "Int", "Long", "Short"),
    )
)

# A section also covers its module's submodules, unless they have their own section.
_TABLE = {
    "torch.cuda": {
        Kind.HARMLESS: """
            AcceleratorError CudaError DeferredCudaCallError OutOfMemoryError cudaStatus
            check_error default_generators has_half has_magma is_initialized
            get_arch_list get_gencode_flags get_allocator_backend CUDAPluggableAllocator
            device device_of StreamContext stream execute_on_streams
            memory_stats memory_summary memory_allocated memory_reserved memory_cached
            max_memory_allocated max_memory_reserved max_memory_cached
            reset_max_memory_allocated reset_max_memory_cached
            host_memory_stats host_memory_stats_as_nested_dict
            reset_accumulated_host_memory_stats reset_peak_host_memory_stats
            caching_allocator_enable caching_allocator_disabled
            get_rng_state_all set_rng_state_all initial_seed
            manual_seed manual_seed_all seed seed_all
            graph_pool_handle export_dot export_graph_data
            register_graph_capture_start_hook register_graph_capture_end_hook
            register_graph_replay_start_hook register_graph_replay_end_hook
            register_graph_instantiate_hook register_graph_destroy_hook
        """,
        Kind.ANSWERED: """
            init is_available device_count current_device can_device_access_peer
            get_device_properties get_device_name get_device_capability
            is_bf16_supported is_tf32_supported get_rng_state set_rng_state get_sync_debug_mode
            memory_stats_as_nested_dict reset_peak_memory_stats reset_accumulated_memory_stats
            mem_get_info Stream Event current_stream default_stream set_stream
        """,
        Kind.STEERED: """
            set_device synchronize empty_cache ipc_collect is_current_stream_capturing
            get_per_process_memory_fraction
            utilization memory_usage device_memory_used list_gpu_processes
            temperature power_draw clock_rate
        """,
        Kind.WAITS: f"""
            CUDAGraph graph make_graphed_callables ExternalStream get_stream_from_external
            cudart current_blas_handle current_solver_handle set_sync_debug_mode
            caching_allocator_alloc caching_allocator_delete change_current_allocator
            set_per_process_memory_fraction memory_snapshot
            MemPool MemPoolContext HostMemPool LocalizedAllocator use_mem_pool
            GreenContext SMPartition get_num_locality_domains is_localization_supported
            {internals.CUDA_SLEEP.name} {internals.RECORD_MEMORY_HISTORY.name}
            {internals.SNAPSHOT.name} {internals.DUMP_SNAPSHOT.name} {_LEGACY_TYPES}
        """,
    },
    "torch.cuda.amp": {
        Kind.HARMLESS: """
            GradScaler OptState autocast custom_fwd custom_bwd amp_definitely_not_available
        """,
    },
    "torch.cuda.comm": {
        Kind.WAITS: "broadcast broadcast_coalesced gather reduce_add reduce_add_coalesced scatter",
    },
    "torch.cuda.gds": {
        Kind.HARMLESS: "is_available",
        Kind.WAITS: "GdsFile gds_register_buffer gds_deregister_buffer",
    },
    "torch.cuda.graph_annotations": {
        Kind.HARMLESS: """
            clear_kernel_annotations get_kernel_annotations
            dump_kernel_py_stacks get_kernel_py_stacks
        """,
        Kind.WAITS: "is_available mark_kernels",
    },
    "torch.cuda.nccl": {
        Kind.HARMLESS: "is_available version",
        Kind.WAITS: "all_gather all_reduce broadcast init_rank reduce reduce_scatter unique_id",
    },
    "torch.cuda.nvtx": {Kind.HARMLESS: "mark range range_start range_end range_push range_pop"},
    "torch.cuda.profiler": {
        Kind.HARMLESS: "check_error",
        Kind.WAITS: "cudart init profile start stop",
    },
    "torch.cuda.tunable": {
        Kind.HARMLESS: """
            enable is_enabled tuning_enable tuning_is_enabled
            record_untuned_enable record_untuned_is_enabled
            wildcard_fallback_enable wildcard_fallback_is_enabled
            get_max_tuning_duration set_max_tuning_duration
            get_max_tuning_iterations set_max_tuning_iterations
            get_cublaslt_requested_algo_count set_cublaslt_requested_algo_count
            get_filename write_file_on_exit dynamic_dims_mask
            set_rotating_buffer_size set_numerical_check_tolerances
        """,
        Kind.WAITS: """
            set_filename get_results get_validators get_rotating_buffer_size
            read_file write_file tune_gemm_in_file mgpu_tune_gemm_in_file
        """,
    },
    "torch.accelerator": {
        Kind.HARMLESS: """
            current_accelerator get_rng_state_all memory_allocated memory_reserved
            max_memory_allocated max_memory_reserved
        """,
        Kind.ANSWERED: """
            is_available device_count current_device_index current_device_idx device_index
            current_stream set_stream get_rng_state initial_seed get_memory_info
            memory_stats reset_peak_memory_stats reset_accumulated_memory_stats
        """,
        Kind.STEERED: "set_device_index set_device_idx synchronize empty_cache empty_host_cache",
        Kind.WAITS: "Graph get_device_capability",
    },
}

_PACKAGES = ("torch.cuda.", "torch.accelerator.")
_KINDS = {
    (section, name): kind
    for section, kinds in _TABLE.items()
    for kind, names in kinds.items()
    for name in names.split()
}


def find() -> Iterator[Name]:
    """Yields the names in the loaded modules, once for each module that has the name."""
    for path, module in list(sys.modules.items()):
        if f"{path}.".startswith(_PACKAGES) and "._" not in path:
            section = max((each for each in _TABLE if f"{path}.".startswith(f"{each}.")), key=len)
            for name in list(vars(module)):
                kind = _KINDS.get((section, name))
                if not isinstance(vars(module)[name], ModuleType) and (
                    kind or _is_public(module, name)
                ):
                    yield Name(module, name, section, kind)


def _is_public(module: ModuleType, name: str) -> bool:
    """A name that a module only imports, such as typing.Any, is not public."""
    value = vars(module)[name]
    is_own = callable(value) and f"{getattr(value, '__module__', '')}.".startswith(_PACKAGES)
    return not name.startswith("_") and (is_own or name in getattr(module, "__all__", ()))
