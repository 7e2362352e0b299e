"""A process that runs YoWASP's WebAssembly tools one after another: `python -m hwnn._util.toolhost`.

Loading Yosys takes forty times as long as a small job, so it stays loaded, and each job gets a fresh sandbox.
A line of input is the arguments of `_run`, in JSON. The process ends with its input, even during a job.
"""

import hashlib
import json
import os
import signal
import sys
import tempfile
import threading
from contextlib import nullcontext, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import wasmtime

from hwnn._util.caches import exclusive, tool_cache

# The most that Wasmtime allows. Yosys recurses once for each term of a long sum.
_STACK_BYTES = 2**21
_CONFIG = wasmtime.Config()
_CONFIG.wasm_exceptions = True
_CONFIG.max_wasm_stack = _STACK_BYTES
_ENGINE = wasmtime.Engine(_CONFIG)


def _run(package: str, tool: str, arguments: list[str], folder: str, token: str) -> None:
    """Run one job in `folder`. The tool's output is followed by `token` and its exit status."""
    status = 1
    try:
        module = _module(package, tool)
        # A tool that is stopped cannot remove its temporary files, so they go into `folder`.
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
            mounts = {"/": folder, "/share": str(_package_folder(package) / "share"), "/tmp": scratch}
            status = _in_sandbox(module, [f"yowasp-{tool}", *arguments], mounts)
    except Exception as error:  # Such as a trap, when a design fills WebAssembly's 4 GB.
        print(f"{type(error).__name__}: {error}", flush=True)
    finally:
        print(token, status, flush=True)


def _in_sandbox(module: wasmtime.Module, argv: list[str], mounts: dict[str, str]) -> int:
    system = wasmtime.WasiConfig()
    system.argv = argv
    system.inherit_stdout()
    system.inherit_stderr()
    for inside, outside in mounts.items():
        system.preopen_dir(outside, inside)
    with wasmtime.Linker(_ENGINE) as linker, wasmtime.Store(_ENGINE) as store:
        linker.define_wasi()
        store.set_wasi(system)
        try:
            linker.instantiate(store, module).exports(store)["_start"](store)
        except wasmtime.ExitTrap as trap:
            return trap.code
    return 0


def _package_folder(package: str) -> Path:
    found = find_spec(package)
    if not found or not found.origin:
        raise ModuleNotFoundError(f"{package} is not installed")
    return Path(found.origin).parent


@cache
def _module(package: str, tool: str) -> wasmtime.Module:
    """The tool's machine code, cached where YoWASP's own commands cache it, so neither compiles twice."""
    source = _package_folder(package) / f"{tool}.wasm"
    with source.open("rb") as file:
        digest = hashlib.file_digest(file, "sha1").hexdigest()
    path = tool_cache() / package / source.name / digest
    # Of several first runs, one compiles while the others wait. Reading needs no lock, nor a writable cache.
    with nullcontext() if path.exists() else exclusive(tool_cache(writable=True)):
        return _cached(path) or _compiled(source, path)


def _cached(path: Path) -> wasmtime.Module | None:
    with suppress(wasmtime.WasmtimeError, OSError):  # It is missing, damaged, or from another Wasmtime.
        if sys.platform == "win32":  # Mapping the file fails under Wine, and would lock it on Windows.
            return wasmtime.Module.deserialize(_ENGINE, path.read_bytes())
        return wasmtime.Module.deserialize_file(_ENGINE, str(path))
    return None


def _compiled(source: Path, path: Path) -> wasmtime.Module:
    tool_cache(writable=True)  # Or a stale entry in a read-only cache would slow every run.
    print("Preparing to run", source.stem, flush=True)
    module = wasmtime.Module(_ENGINE, source.read_bytes())
    draft = path.with_suffix(f".{os.getpid()}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(module.serialize())
        draft.replace(path)
    except OSError:  # On a full disk, the next run compiles it again.
        with suppress(OSError):
            draft.unlink()
    return module


def _main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which may well carry on.
    threading.stack_size(4 * _STACK_BYTES)
    for line in sys.stdin:
        threading.Thread(target=_run, args=json.loads(line), daemon=True).start()
    os._exit(0)


if __name__ == "__main__":
    _main()
