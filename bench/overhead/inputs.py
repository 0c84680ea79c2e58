"""Large states and logs, in the form that the engines write them."""

import json
import textwrap
from pathlib import Path

MB = 1_000_000


def write_state(path: Path, size: int, serial: int = 1) -> Path:
    """About `size` bytes of indented state, at about 1 kB an object."""
    attributes = {f"attribute_{index}": f"value-{index}-{'x' * 16}" for index in range(16)}
    instance = {
        "index_key": "@N@",
        "schema_version": 0,
        "attributes": {"id": "id-@N@", **attributes},
    }
    form = textwrap.indent(json.dumps(instance, indent=2), " " * 8).replace('"@N@"', "@N@")
    resource = {
        "mode": "managed",
        "type": "local_file",
        "name": "old",
        "provider": 'provider["registry.terraform.io/hashicorp/local"]',
        "instances": ["@INSTANCES@"],
    }
    state = {
        "version": 4,
        "terraform_version": "1.15.5",
        "serial": serial,
        "lineage": "5f0c6a3e-0000-4000-8000-000000000000",
        "outputs": {},
        "resources": [resource],
    }
    instances = ",\n".join(form.replace("@N@", str(n)) for n in range(size // len(form)))
    path.write_text(json.dumps(state, indent=2).replace('"@INSTANCES@"', instances) + "\n")
    return path


def write_progress(path: Path, objects: int) -> Path:
    """The progress lines of an apply that creates so many objects."""
    with path.open("w") as log:
        for n in range(objects):
            log.write(f"local_file.new[{n}]: Creating...\n")
            log.write(f"local_file.new[{n}]: Creation complete after 0s [id={n:040x}]\n")
    return path


def write_chatter(path: Path, size: int) -> Path:
    """About `size` bytes of a plan's text and a provisioner's output, with no object in them."""
    lines = (
        '      \x1b[32m+\x1b[0m\x1b[0m content              = "a line of a long plan"\n'
        "\x1b[0m\x1b[1mlocal_file.new[0] (local-exec):\x1b[0m \x1b[0mUnpacking a package ...\n"
    )
    path.write_text(lines * (size // len(lines)))
    return path
