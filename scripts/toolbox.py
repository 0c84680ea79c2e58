"""Installs the pinned engines, providers, servers and linters for the demo, tests and benchmarks.

Run it through scripts/setup, which makes the virtual environment first.
"""

import asyncio
import fcntl
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(__file__).resolve().parent.parent / ".cache"

# One conda-forge prefix each, at .cache/tools/NAME.
CONDA: dict[str, list[str]] = {
    "terraform-0.11.14": [
        "terraform==0.11.14",
        "terraform-provider-null==1.0.0",
        "terraform-provider-local==1.2.2",
    ],
    "terraform-0.12.31": [
        "terraform==0.12.31",
        "terraform-provider-null==2.1.2",
        "terraform-provider-local==1.4.0",
    ],
    "terraform-1.5.7": ["terraform==1.5.7"],
    "terraform-1.15.5": ["terraform==1.15.5"],
    "opentofu-1.11.5": ["opentofu==1.11.5"],
    "providers": [
        "terraform-provider-local==2.9.0",
        "terraform-provider-null==3.3.0",
        "terraform-provider-random==3.9.0",
        "terraform-provider-time==0.14.0",
        "terraform-provider-dns==3.5.0",
    ],
    "large-providers": ["terraform-provider-aws==6.46.0", "terraform-provider-tls==4.3.0"],
    "protocol-6-providers": ["terraform-provider-gitlab==16.4.1"],
    "kubernetes-providers": ["terraform-provider-kubernetes==3.1.0"],
    "act": ["act==0.2.87"],
    "node": ["nodejs==24.16.0"],
    "terragrunt": ["terragrunt==1.0.6", "terraform==1.15.5"],
    "linters": ["actionlint==1.7.12", "shellcheck==0.11.0"],
    "tini": ["tini==0.19.0"],
    "postgresql": ["postgresql==18.6"],
    "mise": ["mise==2026.4.3"],
    # A standard library works only with the compiler that built it.
    "cross-rust": [
        "rust==1.94.0",
        "rust-std-aarch64-unknown-linux-gnu==1.94.0",
        "rust-std-aarch64-apple-darwin==1.94.0",
    ],
    "arm64-tools": [
        "gcc_impl_linux-aarch64==15.2.0",
        "sysroot_linux-aarch64==2.34",
        "qemu-execve-aarch64==10.2.2",
    ],
    "consul": ["consul==1.7.3"],
    "kubernetes": ["kubernetes-server==1.34.3", "kubernetes-client==1.34.3", "etcd==3.4.16"],
}

# Installed into .cache/venv.
PYPI: dict[str, list[str]] = {
    "rattler": ["py-rattler==0.30.0"],
    "moto": ["moto[server]==5.2.7"],
    "python-linters": ["ruff==0.17.8", "mypy==2.5.0"],
    "schemas": ["check-jsonschema==0.40.0"],
}

# Installed into .cache/tools/NAME/node_modules, by the npm that "node" brings.
NPM: dict[str, list[str]] = {
    "azurite": ["azurite@3.37.0"],
    "js-linters": ["@biomejs/biome@2.6.11", "typescript@7.1.2", "@types/node@24.19.3"],
}

DEMO = ["terraform-1.15.5", "providers"]
CURRENT = [*DEMO, "opentofu-1.11.5", "terragrunt"]
SERVERS = ["moto", "postgresql", "consul", "kubernetes", "node", "azurite"]
GROUPS: dict[str, list[str]] = {
    "demo": DEMO,
    "bench": [*CURRENT, "tini", "moto", "large-providers", "kubernetes-providers"],
    "test": [*CURRENT, "terraform-0.11.14", "terraform-0.12.31", "terraform-1.5.7"]
    + [*SERVERS, "linters", "large-providers", "protocol-6-providers", "act", "schemas", "mise"],
    "lint": ["linters", "python-linters", "node", "js-linters"],
    "packages": [*DEMO, "opentofu-1.11.5"],
    "arm64": ["cross-rust", "arm64-tools"],
    "macos": ["cross-rust"],
}


async def install_conda(specs: list[str], prefix: Path) -> None:
    importlib.invalidate_caches()
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


def install_npm(specs: list[str], prefix: Path) -> None:
    node = CACHE / "tools" / "node" / "bin"
    options = ["--silent", "--ignore-scripts", "--save-exact", "--prefix", str(prefix)]
    environment = {**os.environ, "PATH": f"{node}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([node / "npm", "install", *options, *specs], env=environment, check=True)


def mirror_for_opentofu(plugins: Path) -> None:
    """OpenTofu looks for `hashicorp/local` under its own registry's name."""
    mirror = plugins / "registry.opentofu.org"
    if not mirror.exists():
        shutil.copytree(plugins / "registry.terraform.io", mirror, copy_function=os.link)


def ensure(name: str) -> None:
    specs = PYPI.get(name) or NPM.get(name) or CONDA[name]
    stamp = CACHE / "stamps" / name
    if stamp.exists() and stamp.read_text().split() == specs:
        return
    print(f"setup: installing {' '.join(specs)}", file=sys.stderr)
    if name in PYPI:
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *specs], check=True)
    elif name in NPM:
        install_npm(specs, CACHE / "tools" / name)
    else:
        asyncio.run(install_conda(specs, CACHE / "tools" / name))
    if name.endswith("providers"):
        mirror_for_opentofu(CACHE / "tools" / name / "plugins")
    stamp.write_text(" ".join(specs))


def main(groups: list[str]) -> int:
    if not groups or not set(groups) <= set(GROUPS):
        print(f"usage: scripts/setup {'|'.join(GROUPS)}...", file=sys.stderr)
        return 2
    (CACHE / "stamps").mkdir(parents=True, exist_ok=True)
    with (CACHE / "setup.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name in ["rattler", *(name for group in groups for name in GROUPS[group])]:
            ensure(name)
        (CACHE / "empty.tfrc").touch()
    return 0


if __name__ == "__main__":
    # rattler's threads cannot be stopped, and may still be calling into Python just after an
    # install. An interpreter that shuts down under them can crash, so we leave without that step.
    os._exit(main(sys.argv[1:]))
