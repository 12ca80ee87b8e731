"""Code libraries that optimize a kernel once, after all its callees are linked into it.

Numba would link, optimize and emit machine code at every level of the call graph, which takes several times
as long.
"""

from collections import deque
from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary

MAX_LEVEL_3_CALLEES = 100
"""The search, which has more callees, is as fast at optimization level 2. Prediction is 10% slower there."""


class _DeferredLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout


class CalleeLibrary(_DeferredLibrary):
    """The unoptimized code of a function. One `EntryLibrary` consumes it."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def finalize(self) -> None:
        self._finalized = True


class EntryLibrary(_DeferredLibrary):
    _linking_libraries: list[Any]

    def finalize(self) -> None:
        libraries, pending = {}, self._linking_libraries
        while pending:
            if (library := pending.pop()) not in libraries and library is not self:
                libraries[library] = isinstance(library, CalleeLibrary)
                pending += library._linking_libraries if libraries[library] else []
        self._level = 3 if len(libraries) <= MAX_LEVEL_3_CALLEES else 2
        # Linking takes time in proportion to the destination, so modules are merged in pairs.
        modules = deque(library._final_module for library, is_callee in libraries.items() if is_callee)
        while len(modules) > 1:
            modules.append(modules.popleft())
            modules[-1].link_in(modules.popleft())
        for module in modules:
            defined = [function for function in module.functions if not function.is_declaration]
            names = [function.name for function in defined if function.linkage.name == "external"]
            self._final_module.link_in(module)
            for name in names:  # LLVM may delete such a function after inlining it.
                self._final_module.get_function(name).linkage = "linkonce_odr"
        self._linking_libraries = [library for library, is_callee in libraries.items() if not is_callee]
        super().finalize()

    def _optimize_final_module(self) -> None:
        """Skip Numba's first round, which serves to remove reference counting."""
        manager, builder = self._codegen._module_pass_manager(opt=self._level)
        manager.run(self._final_module, builder)
