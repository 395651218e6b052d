"""The first code to run inside: it imports the package from the code that the host compiled."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType


class _Importer:
    def __init__(self, modules: "dict[str, CodeType]") -> None:
        self._modules = modules

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name not in self._modules:
            return None
        is_package = self._modules[name].co_filename.endswith("__init__.py")
        make_spec = sys.modules["_frozen_importlib"].ModuleSpec
        spec: ModuleSpec = make_spec(name, self, is_package=is_package)
        return spec

    def create_module(self, spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        exec(self._modules[module.__name__], module.__dict__)


def start(modules: "dict[str, CodeType]") -> None:
    sys.meta_path.insert(0, _Importer(modules))
    __import__("sfw_sandbox.__main__", fromlist=["main"]).main()
