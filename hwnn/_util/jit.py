"""Compiling the text of an LLVM module for this processor."""

import threading
import weakref

import llvmlite.binding as llvm

# LLVM's options belong to the whole process.
_OPTIONS_LOCK = threading.Lock()


class CompiledModule:
    """The machine code of an LLVM module, which lasts as long as this object.

    Without `optimise`, the code compiles in about half the time, and runs more slowly.
    """

    def __init__(self, text: str, optimise: bool = True) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
        # The text comes ready folded, so LLVM's passes over the text would cost seconds for little.
        machine = llvm.Target.from_triple(_triple()).create_target_machine(
            cpu=llvm.get_host_cpu_name(),
            features=features.flatten(),
            opt=int(optimise),
            # In a large process, code and constants can lie over 2 GiB apart, where "small" aborts.
            codemodel="large",
            reloc="static",
            jit=True,
        )
        context = llvm.create_context()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text, context), machine)
        weakref.finalize(self, _free, self._engine, context).atexit = False
        # The instruction combiner takes half of the time or more. From AVX2 on, there is an instruction
        # for nearly every line as it stands, and little is lost without it.
        skip_combiner = features.get("avx2", False)
        with _OPTIONS_LOCK:
            llvm.set_option("hwnn", f"-combiner-disabled={int(skip_combiner)}")
            try:
                self._engine.finalize_object()
            finally:
                llvm.set_option("hwnn", "-combiner-disabled=0")

    def address(self, function: str) -> int:
        """Where the code of a function starts."""
        return int(self._engine.get_function_address(function))


def _triple() -> str:
    """Return the target triple. On Windows it asks for ELF, as MCJIT does not support COFF."""
    triple: str = llvm.get_process_triple()
    return f"{triple}-elf" if "windows" in triple else triple


def _free(engine: llvm.ExecutionEngine, context: llvm.ContextRef) -> None:
    """Free the engine before its context. The garbage collector might not, and Python would crash."""
    engine.close()
    context.close()
