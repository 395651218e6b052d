"""Images for tests: layers and OCI layouts made in Python, two real systems, and a registry."""

import fcntl
import gzip
import hashlib
import io
import json
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from harness import ROOT
from registries import Registry as Registry

from sfw_sandbox._image import stored
from sfw_sandbox._image.reader import Root

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
OCI = "application/vnd.oci.image."
PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
MTIME = 1_700_000_000


def entry(name, kind, content=b"", **fields):
    """A member for `layer`. `fields` are those of a TarInfo, such as mode, uid, gid and mtime."""
    member = tarfile.TarInfo(os.fsdecode(name))
    member.type, member.size, member.mtime = kind, len(content), MTIME
    for key, value in fields.items():
        setattr(member, key, value)
    return member, content


def file(name, content="", **fields):
    return entry(name, tarfile.REGTYPE, os.fsencode(content), **fields)


def directory(name, mode=0o755, **fields):
    return entry(name, tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name, target, **fields):
    return entry(name, tarfile.SYMTYPE, linkname=os.fsdecode(target), **fields)


def hard_link(name, target, **fields):
    return entry(name, tarfile.LNKTYPE, linkname=os.fsdecode(target), **fields)


def whiteout(name):
    return file(os.path.join(os.path.dirname(name), ".wh." + os.path.basename(name)))


def opaque(name):
    return file(f"{name}/.wh..wh..opq")


def layer(*entries, form=tarfile.PAX_FORMAT):
    """An uncompressed tar."""
    made = io.BytesIO()
    with tarfile.open(fileobj=made, mode="w", format=form) as tar:
        for member, content in entries:
            tar.addfile(member, io.BytesIO(content))
    return made.getvalue()


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def compress(data, compression):
    if compression == "zstd":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        return zstd.compress(data)
    return gzip.compress(data, 1, mtime=0) if compression == "gzip" else data


class Layout:
    """An OCI layout in a directory. It stands for its path wherever one is taken."""

    def __init__(self, path):
        self.path = Path(path)
        (self.path / "blobs/sha256").mkdir(parents=True, exist_ok=True)
        (self.path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def __fspath__(self):
        return str(self.path)

    def blob_path(self, descriptor):
        return self.path / "blobs/sha256" / descriptor["digest"][7:]

    def blob(self, content, kind):
        """Returns the descriptor. Anything but bytes is written as JSON."""
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        descriptor = {"mediaType": OCI + kind, "digest": digest(data), "size": len(data)}
        self.blob_path(descriptor).write_bytes(data)
        return descriptor

    def image(self, layers, settings=None, *, compression="gzip", edit=None, **config):
        """Returns the manifest's descriptor. `edit` may change the manifest before it is stored."""
        rootfs = {"type": "layers", "diff_ids": list(map(digest, layers))}
        usual = {"os": "linux", "architecture": ARCHITECTURE, "config": settings, "rootfs": rootfs}
        kind = "layer.v1.tar" + (f"+{compression}" if compression else "")
        manifest = {
            "schemaVersion": 2,
            "mediaType": OCI + "manifest.v1+json",
            "config": self.blob(usual | config, "config.v1+json"),
            "layers": [self.blob(compress(tar, compression), kind) for tar in layers],
        }
        if edit:
            edit(manifest)
        return self.blob(manifest, "manifest.v1+json")

    def _index(self, descriptors):
        return {"schemaVersion": 2, "mediaType": OCI + "index.v1+json", "manifests": descriptors}

    def index(self, *descriptors):
        return self.blob(self._index(descriptors), "index.v1+json")

    def finish(self, *descriptors):
        (self.path / "index.json").write_text(json.dumps(self._index(descriptors)))
        return self.path


def layout(path, layers, settings=None, **options):
    """A layout of one image. `settings` are Env, Cmd, User and the like. Returns the path."""
    made = Layout(path)
    return made.finish(made.image(layers, settings, **options))


def busybox_layer():
    """A static busybox with its applets, the users root and app (1234), and no Python."""
    program = Path(shutil.which("busybox", path="/usr/bin:/bin"))
    applets = subprocess.check_output([program, "--list"], text=True).split()
    users = "root:x:0:0:root:/root:/bin/sh\napp:x:1234:1234:app:/home/app:/bin/sh\n"
    return layer(
        *map(directory, ("bin", "etc", "home", "var")),
        directory("root", 0o700),
        directory("tmp", 0o1777),
        directory("home/app", uid=1234, gid=1234),
        file("bin/busybox", program.read_bytes(), mode=0o755),
        *(symlink(f"bin/{name}", "busybox") for name in applets if name != "busybox"),
        file("etc/passwd", users),
        file("etc/group", "root:x:0:\napp:x:1234:\n"),
    )


def busybox_layout(path, *more_layers, **settings):
    """Keywords are the image's settings, such as User="app"."""
    return layout(path, [busybox_layer(), *more_layers], {"Env": [PATH], "Cmd": ["sh"]} | settings)


def debian_layout(path):
    return Path(shutil.copytree(made_debian(), path, dirs_exist_ok=True))


def made_debian():
    """A minimal Debian of the host's release, whose apt uses the host's mirror. It is made once."""
    sources, settings = _apt_sources(), _apt_settings()
    key = digest(f"{sources}{settings}".encode())[7:19]
    cached = ROOT / f".venv-test/images/debian-{key}"
    cached.parent.mkdir(parents=True, exist_ok=True)
    with open(cached.with_name("lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (cached / "index.json").exists():
            layout(cached, [_bootstrap(sources, settings)], {"Env": [PATH], "Cmd": ["bash"]})
    return cached


def _release():
    return platform.freedesktop_os_release()["VERSION_CODENAME"]


def _apt_sources():
    """The line for the main part of the host's own release."""
    form = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
    targets = ["apt-get", "indextargets", "--no-release-info", "--format", form]
    lines = subprocess.check_output(targets, text=True).splitlines()
    return next(f"deb {line}" for line in lines if line.endswith(f" {_release()} main"))


def _apt_settings():
    """How the host's apt reaches its mirror."""
    lines = subprocess.check_output(["apt-config", "dump"], text=True).splitlines()
    return "".join(f"{line}\n" for line in lines if line.lower().startswith("acquire::http"))


def _bootstrap(sources, settings):
    with tempfile.TemporaryDirectory(prefix="sfw-debian-") as name:
        Path(name).chmod(0o755)
        Path(name, "apt.conf").write_text(settings + 'Acquire::Languages "none";\n')
        options = [
            "--variant=apt",
            "--quiet",
            f"--aptopt={name}/apt.conf",
            "--dpkgopt=path-exclude=/usr/share/doc/*",
            "--dpkgopt=path-exclude=/usr/share/locale/*",
            "--dpkgopt=path-exclude=/usr/share/man/*",
            '--customize-hook=rm -f "$1/etc/resolv.conf" "$1/etc/hostname"',
        ]
        argv = ["mmdebstrap", *options, _release(), "-", sources]
        return subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout


def contents(root, below=""):
    """Of an open root or a stored image's name: each file's bytes, link's target, or else None."""
    if isinstance(root, str):
        with Root(stored.find(root).root) as opened:
            return contents(opened)
    found = {}
    for path in (below + name for name in root.list(below)):
        found[path] = root.readlink(path) or root.read(path, 1 << 26)
        if found[path] is None:
            found |= contents(root, path + "/")
    return found


def in_store(*parts):
    """The names in some of the store's directories; by default, all that an image leaves."""
    store = Path(stored.directory())
    return [
        name for part in parts or ("blobs", "roots", "tmp") for name in os.listdir(store / part)
    ]
