"""Where the pinned tools are, and the environment that they run in."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache"
RESULTS = CACHE / "bench"

ENGINES = {
    "terraform": CACHE / "tools/terraform-1.15.5/bin/terraform",
    "tofu": CACHE / "tools/opentofu-1.11.5/bin/tofu",
}
PLUGINS = CACHE / "tools/providers/plugins"
LARGE_PLUGINS = CACHE / "tools/large-providers/plugins"
KUBERNETES_PLUGINS = CACHE / "tools/kubernetes-providers/plugins"
MOTO = CACHE / "venv/bin/moto_server"
TERRAGRUNT = CACHE / "tools/terragrunt/bin/terragrunt"
TINI = CACHE / "tools/tini/bin/tini"

THRIFT = {
    "GOGC": "400",
    "TF_DISABLE_PLUGIN_TLS": "1",
    **{f"TF_LOG_SDK{part}": "off" for part in ("", "_FRAMEWORK", "_PROTO")},
}
"""Saves most of an apply's CPU: fewer collections, no certificates, and no unread trace log."""


def target_dir() -> Path:
    return Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()


def tfbelay() -> Path:
    """The binary under test: $BENCH_BINARY, else cargo's release build."""
    return Path(os.environ.get("BENCH_BINARY", target_dir() / "release/tfbelay")).resolve()


def test_provider() -> Path:
    """The history tester's provider: $BENCH_PROVIDER, else cargo's debug build."""
    built = target_dir() / "debug/examples/terraform-provider-cloud"
    return Path(os.environ.get("BENCH_PROVIDER", built)).resolve()


def made_once(inputs: str, make: Callable[[Path], None]) -> Path:
    """A directory that `make` has filled. It is kept for every later call with these inputs."""
    finished = RESULTS / "templates" / hashlib.sha256(inputs.encode()).hexdigest()[:12]
    if finished.exists():
        return finished
    finished.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=finished.parent) as scratch:
        directory = Path(scratch) / "template"
        directory.mkdir()
        make(directory)
        try:
            directory.rename(finished)
        except OSError:
            if not finished.exists():  # Else another worker made it first.
                raise
    return finished


@cache
def build_id() -> str:
    """Tells results of this binary from those of another build."""
    return hashlib.sha256(tfbelay().read_bytes()).hexdigest()[:12]


def environment(home: Path, engine: str) -> dict[str, str]:
    """A CI job's environment, with none of the caller's settings or credentials in it."""
    return {
        "PATH": f"{ENGINES[engine].parent}:/usr/local/bin:/usr/bin:/bin",
        "HOME": str(home),
        "TMPDIR": str(home),
        "CI": "true",
        "CHECKPOINT_DISABLE": "1",
        "TF_CLI_CONFIG_FILE": str(CACHE / "empty.tfrc"),
        "TF_IN_AUTOMATION": "1",
        "TG_TF_PATH": str(ENGINES[engine]),
        "TG_NON_INTERACTIVE": "true",
    }


def aws_environment(endpoint: str) -> dict[str, str]:
    """Sends every AWS call to one server of ours."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
    }
