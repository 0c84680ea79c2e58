"""Stands in for the `out` of ljfranklin/terraform-resource, in how it starts and kills the engine.

Each call gets a process group of its own, which a TERM or an INT kills outright. The log goes to
stderr, and stdout is one JSON object. It uses the default workspace, and keeps a plan in a file.
"""

import json
import os
import signal
import subprocess
import sys
from typing import IO, Any

REQUEST: dict[str, Any] = json.load(sys.stdin)
SETTINGS: dict[str, Any] = {**REQUEST["source"], **REQUEST["params"]}


def terraform(*args: str, stdout: IO[str] | int = sys.stderr) -> str:
    environment = {**os.environ, **SETTINGS.get("env", {})}
    call = subprocess.Popen(
        ["terraform", *args], env=environment, stdout=stdout, text=True, process_group=0
    )

    def kill(*_: object) -> None:
        os.killpg(call.pid, signal.SIGKILL)
        os._exit(1)

    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, kill)
    output, _ = call.communicate()
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, signal.SIG_DFL)
    if call.returncode != 0:
        raise subprocess.CalledProcessError(call.returncode, args)
    return output


def apply() -> dict[str, str]:
    plan = ["../plan"] if SETTINGS.get("plan_run") else []
    try:
        terraform("apply", "-backup='-'", "-input=false", "-auto-approve", *plan)
        state = json.loads(terraform("state", "pull", stdout=subprocess.PIPE))
    except subprocess.CalledProcessError:
        if SETTINGS.get("delete_on_failure"):
            destroy()
        raise
    return {"serial": str(state["serial"]), "lineage": state["lineage"]}


def destroy() -> dict[str, str]:
    terraform("destroy", "-backup='-'", "-auto-approve", "-state=")
    return {}


def main() -> int:
    os.chdir(sys.argv[1])
    try:
        if SETTINGS.get("plan_only"):
            terraform("plan", "-input=false", "-out=../plan", "-state=")
            version = {"plan_only": "true"}
        elif SETTINGS.get("action") == "destroy":
            version = destroy()
        else:
            version = apply()
    except subprocess.CalledProcessError:
        return 1
    json.dump({"version": version}, sys.stdout)
    return 0


if __name__ == "__main__":
    sys.exit(main())
