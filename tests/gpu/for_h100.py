"""Compiles StableHLO for an H100 on a machine without one, with the engine's flags.

usage: for_h100.py xla_cuda_plugin.so FILE.mlir...
The engine writes such files into the folder that ENGINE_XLA_DUMP names.
"""

import ctypes
import os
import sys
import time
from pathlib import Path

PLUGIN, *FILES = map(Path, sys.argv[1:])
H100 = b"""
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  core_count: 132 fpus_per_core: 128 registers_per_core_limit: 65536 registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98 device_memory_size: 84978434048
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 12 } runtime_version { major: 13 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""
ERROR_MESSAGE, INITIALIZE, CREATE_TOPOLOGY, COMPILE = 1, 3, 82, 89
# One replica and one partition.
OPTIONS = bytes([0x1A, 4, 0x20, 1, 0x28, 1])

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
os.environ["XLA_FLAGS"] = (
    "--xla_gpu_deterministic_ops=true --xla_gpu_enable_triton_gemm=false --xla_gpu_enable_fast_min_max=false"
    f" --xla_gpu_cuda_data_dir={PLUGIN.parents[2] / 'nvidia/cu13'} {os.environ.get('XLA_FLAGS', '')}"
)
get_api = ctypes.CDLL(str(PLUGIN)).GetPjrtApi
get_api.restype = ctypes.POINTER(ctypes.c_size_t)
api, kept = get_api(), []


def address(data):
    kept.append(data if isinstance(data, ctypes.Array) else ctypes.create_string_buffer(data))
    return ctypes.addressof(kept[-1])


def text(data):
    return [address(data), len(data)]


def words(*fields):
    return (ctypes.c_size_t * len(fields))(*fields)


def call(function, *fields):
    """Returns the fields after the call, and the error."""
    arguments = words(8 * (len(fields) + 10), 0, *fields, *[0] * 8)
    error = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(api[5 + function])(arguments)
    if not error or function == ERROR_MESSAGE:
        return arguments[2:], None
    return None, ctypes.string_at(*call(ERROR_MESSAGE, error, 0, 0)[0][1:3]).decode()


call(INITIALIZE)
settings = [(b"target_config", H100), (b"topology", b"1x1x1")]
named = words(*(word for name, value in settings for word in (56, 0, *text(name), 0, *text(value))))
created, problem = call(CREATE_TOPOLOGY, *text(b"h100"), address(named), len(settings), 0)
if problem:
    sys.exit(problem)
failures = 0
for file in FILES:
    source, start = file.read_bytes(), time.monotonic()
    program = words(48, 0, *text(source), *text(b"mlir"))
    _, problem = call(COMPILE, created[4], address(program), *text(OPTIONS), 0, 0)
    print(file, source.split()[1].decode(), problem or f"compiles in {time.monotonic() - start:.1f} s", flush=True)
    failures += bool(problem)
sys.exit(failures)
