"""What an instruction does to the files, once its variables are expanded."""

from .._config.value import Value


class Run(Value):
    """`scripts` are here-documents to execute, by their paths inside."""

    argv: list[str]
    env: dict[str, str]
    user: str
    workdir: str
    scripts: dict[str, str]


class Copy(Value):
    """`documents` are here-documents by name. `destination` ends in a slash if it must be a
    directory.
    """

    sources: list[str]
    documents: dict[str, str]
    destination: str
    owner: str
    mode: str
    unpacks: bool


class MakeDirectory(Value):
    path: str
    owner: str


Action = Run | Copy | MakeDirectory
