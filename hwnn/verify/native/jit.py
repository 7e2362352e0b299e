"""From LLVM text to functions that Python can call."""

import ctypes
import threading
import weakref

import llvmlite.binding as llvm

# LLVM's options belong to the whole process.
_OPTIONS = threading.Lock()


def vector_bits() -> int:
    return 512 if llvm.get_host_cpu_features().get("avx512bw") else 256


def _triple() -> str:
    """MCJIT does not support COFF, the object format of Windows."""
    triple: str = llvm.get_process_triple()
    return f"{triple}-elf" if "windows" in triple else triple


def _free(engine: llvm.ExecutionEngine, context: llvm.ContextRef) -> None:
    """The garbage collector would free the two in any order, and the wrong one crashes Python."""
    engine.close()
    context.close()


class MachineCode:
    """The `settle` and `run` of assembly.py, for this processor. Calls release the interpreter's lock.

    Without `optimise`, the code compiles in about half the time, and runs more slowly.
    """

    def __init__(self, text: str, optimise: bool = True) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = llvm.get_host_cpu_features()
        # The graph has done the folding, so LLVM's passes over the text would cost seconds for little.
        machine = llvm.Target.from_triple(_triple()).create_target_machine(
            cpu=llvm.get_host_cpu_name(),
            features=features.flatten(),
            opt=int(optimise),
            codemodel="small",
            reloc="pic",
            jit=True,
        )
        context = llvm.create_context()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text, context), machine)
        weakref.finalize(self, _free, self._engine, context).atexit = False
        # The instruction combiner takes half of the time or more. From AVX2 on, there is an instruction
        # for nearly every line as it stands, and little is lost without it.
        direct = features.get("avx2", False)
        with _OPTIONS:
            llvm.set_option("hwnn", f"-combiner-disabled={int(direct)}")
            try:
                self._engine.finalize_object()
            finally:
                llvm.set_option("hwnn", "-combiner-disabled=0")
        pointer, address = ctypes.c_void_p, self._engine.get_function_address
        self.settle = ctypes.CFUNCTYPE(None, pointer)(address("settle"))
        self.run = ctypes.CFUNCTYPE(None, pointer, pointer, pointer, ctypes.c_int64, pointer)(address("run"))
