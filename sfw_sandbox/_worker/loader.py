"""The first code to run inside: it imports the package from the code that the host compiled."""

import marshal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _Importer:
    """Each module is marshalled on its own, so a boot decodes only those that it uses."""

    def __init__(self, modules: dict[str, bytes]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name not in self._modules:
            return None
        is_package = any(other.startswith(name + ".") for other in self._modules)
        make_spec = sys.modules["_frozen_importlib"].ModuleSpec
        spec: ModuleSpec = make_spec(name, self, is_package=is_package)
        return spec

    def create_module(self, spec: "ModuleSpec") -> None:
        return None

    def exec_module(self, module: "ModuleType") -> None:
        exec(marshal.loads(self._modules[module.__name__]), module.__dict__)


def start(modules: dict[str, bytes]) -> None:
    sys.meta_path.insert(0, _Importer(modules))
    __import__("sfw_sandbox.__main__", fromlist=["main"]).main()
