"""The single entry point for compiling numba kernels.

Users wait for compilation after installing, so this module omits the work that numba repeats.
By default it vectorises each function and generates its machine code, then does both again inside
every caller.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dis import get_instructions
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompilerBase
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import register_jitable

_COMMON_OPTIONS = {"error_model": "numpy", "fastmath": False, "no_cfunc_wrapper": True}
_OPTIMIZATION_LEVEL = 2  # numba's default of 3 duplicates loops, and compiles a fifth slower
_LOCK_TIMEOUT_SECONDS = 60  # exceeds any compilation; the holder may have been suspended


def kernel[F: Callable[..., Any]](**options: object) -> Callable[[F], F]:
    """Return a decorator that compiles a function with numba, releasing the GIL.

    The machine code is cached on disk if a cache directory is writable. Threads come from
    `concurrency`, never from `parallel=True`: numba's workqueue layer aborts the process when two
    threads enter it.

    Parameters
    ----------
    **options
        Passed to `numba.njit`.

    Returns
    -------
    callable
        The decorator.
    """

    def create_dispatcher(function: F) -> F:
        dispatcher = cast(Any, numba.njit)(
            nogil=True, pipeline_class=_KernelCompiler, **_COMMON_OPTIONS | options
        )(function)
        compile_unlocked = dispatcher.compile
        set(_hash_sources(function))  # now, because an upgrade may replace the files before a call

        def compile_signature(signature: object) -> object:
            # Both locks are taken in this order by nested compilations too.
            with global_compiler_lock, ExitStack() as stack:
                if disk_cache := _open_cache(function):
                    dispatcher._cache = disk_cache
                    stack.enter_context(disk_cache.lock_entry())
                stack.enter_context(omit_overload_machine_code())
                return compile_unlocked(signature)

        dispatcher.compile = compile_signature
        return cast(F, dispatcher)

    return create_dispatcher


def subroutine[F: Callable[..., Any]](**options: object) -> Callable[[F], F]:
    """Return a decorator for a function that only kernels call.

    It becomes machine code only as a part of each calling kernel, so it compiles several times
    faster than a `kernel`. One with a loop is not inlined, so that the loop is vectorised only
    once. A call from Python runs it uncompiled.

    Parameters
    ----------
    **options
        Passed to `numba.njit`. `forceinline=True` propagates constant arguments.

    Returns
    -------
    callable
        The decorator.
    """
    decorator = register_jitable(pipeline_class=_SubroutineCompiler, **_COMMON_OPTIONS | options)
    return cast(Callable[[F], F], decorator)


def is_missing_from_cache(compiled_function: Callable[..., object]) -> bool:
    """Return whether the disk cache is writable and has no code for the kernel."""
    disk_cache = _open_cache(cast(Any, compiled_function).py_func)
    return disk_cache is not None and not disk_cache.has_code()


@contextmanager
def omit_overload_machine_code() -> Iterator[None]:
    """Generate no separate machine code for numba's implementations of `np.empty`, `min` and so on.

    It holds `global_compiler_lock`, so that other threads' functions are unaffected.
    """

    def compile_extra(compiler: Any, function: Any) -> object:
        if type(compiler) is Compiler and compiler.state.flags.no_cpython_wrapper:
            _set_library(compiler.state, _SubroutineLibrary, function)
            compiler.state.flags.no_cfunc_wrapper = True
        return CompilerBase.compile_extra(compiler, function)

    with global_compiler_lock:
        previous_method, Compiler.compile_extra = Compiler.compile_extra, compile_extra
        try:
            yield
        finally:
            Compiler.compile_extra = previous_method


def _set_library(state: Any, library_class: type[_KernelLibrary], function: Any) -> None:
    """Make the compilation `state` of `function` emit its code into a `library_class`."""
    state.library = library_class(state.targetctx.codegen(), function.__qualname__)
    state.library.enable_object_caching()


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """The disk cache of one kernel."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        # numba would hash only the kernel's own file, and miss an upgrade of a subroutine.
        self._cache_file._source_stamp = sorted({*_hash_sources(function)})

    def has_code(self) -> bool:
        """Return whether the cache has code for any argument types."""
        with suppress(OSError):
            return bool(self._cache_file._load_index())
        return False

    @contextmanager
    def lock_entry(self) -> Iterator[None]:
        """Exclude other processes, which then load the result instead of compiling it again."""
        from filelock import FileLock

        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):  # a timeout, or no locks on this disk
                path = f"{self._cache_file._index_path}.lock"
                stack.enter_context(FileLock(path, _LOCK_TIMEOUT_SECONDS))
            yield

    def load_overload(self, sig: object, target_context: object) -> object:
        """Load without importing the compiler, which would take 0.5 s in every process."""
        rtsys.initialize(target_context)
        with suppress(OSError):
            return self._load_overload(sig, target_context)
        return None

    def save_overload(self, sig: object, data: object) -> None:
        """Save, unless writing fails, as on a full disk. That costs only a recompilation."""
        with suppress(OSError):
            super().save_overload(sig, data)


def _open_cache(function: Callable[..., object]) -> _KernelCache | None:
    """Return the cache of `function`, or None if no cache directory is writable."""
    with suppress(RuntimeError, OSError):
        return _KernelCache(function)
    return None


def _hash_sources(function: Any) -> Iterator[bytes]:
    """Yield digests of this file and those of `function` and the functions that it calls."""
    yield from map(_hash_file, (__file__, function.__code__.co_filename))
    for name in function.__code__.co_names:
        callee = function.__globals__.get(name)
        callee = getattr(callee, "__wrapped__", callee)  # a kernel or an intrinsic
        if hasattr(callee, "__code__") and callee is not function:
            yield from _hash_sources(callee)


@cache
def _hash_file(path: str) -> bytes:
    """Return the digest that a file had when this process first read it."""
    with suppress(OSError):  # A function that was typed interactively has no file.
        return sha256(Path(path).read_bytes()).digest()
    return b""


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """The LLVM module of a kernel, which omits optimisation where it gains nothing."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(copy(codegen), name)
        self._codegen._pass_builder = partial(codegen._pass_builder, opt=_OPTIMIZATION_LEVEL)

    def add_ir_module(self, module: Any) -> None:
        """Add `module`. The wrapper that unboxes Python arguments is left unoptimised."""
        if module.name == "wrapper":
            for function in module.functions:
                if not function.is_declaration:
                    function.attributes.add("noinline")
                    function.attributes.add("optnone")
        super().add_ir_module(module)


class _SubroutineLibrary(_KernelLibrary):
    """The LLVM module of a subroutine, which stays simplified IR for kernels to link."""

    has_loop = False

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self._codegen.set_env = lambda *_: None  # It would write to the absent machine code.

    def add_ir_module(self, module: Any) -> None:
        """Add `module`. If the subroutine has a loop, forbid inlining unless that is forced."""
        for function in module.functions if self.has_loop else ():
            if not function.is_declaration and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelCompiler(Compiler):  # type: ignore[misc]
    """numba's pipeline, with `library_class` in place of its code library."""

    library_class = _KernelLibrary

    def compile_extra(self, func: Any) -> object:
        """Compile `func`."""
        _set_library(self.state, self.library_class, func)
        self.state.library.has_loop = any(i.opname == "FOR_ITER" for i in get_instructions(func))
        return super().compile_extra(func)


class _SubroutineCompiler(_KernelCompiler):
    library_class = _SubroutineLibrary
