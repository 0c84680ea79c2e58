"""The cloud behind our own provider, `provider/main.rs`, which asks this file about every call."""

import contextlib
import hashlib
import json
import platform
import shutil
import socketserver
import threading
import time
import uuid
from functools import cache
from pathlib import Path
from typing import Any

from bench import tools
from bench.histories.clouds.base import SECRET_PREFIX, Action, Cloud, CloudObject
from bench.histories.configuration import Configuration, Kind, Resource

Json = Any
UNKNOWN = True
"""How the provider writes a value that is not known until the apply."""
ERROR = 1
REGIONS = {None: "east", "twin": "east", "west": "west"}


class Simulated(Cloud):
    SOURCE = "example.test/bench/cloud"
    TYPES = {"minted": "cloud_server", "named": "cloud_bucket", "secret": "cloud_key"}
    SETTLE_SECONDS = 0.3

    def __init__(self, scratch: Path, protocol: int) -> None:
        super().__init__(scratch, protocol)
        self._protocol = protocol
        self._schema_versions: dict[str, int] = {}
        self._settings: dict[CloudObject, dict[str, str | None]] = {}
        self._server = _Server(self)

    @classmethod
    def plugins(cls) -> Path:
        return _installed_provider()

    def environment(self, job: str, configuration: Configuration) -> dict[str, str]:
        self._schema_versions[job] = configuration.schema_version
        return {
            "CLOUD_ADDRESS": f"127.0.0.1:{self._server.server_address[1]}",
            "CLOUD_PROTOCOL": str(self._protocol),
            "CLOUD_JOB": job,
        }

    def providers(self) -> str:
        blocks = []
        for alias, region in REGIONS.items():
            alias_line = f'  alias  = "{alias}"\n' if alias else ""
            blocks.append(f'provider "cloud" {{\n{alias_line}  region = "{region}"\n}}\n')
        return "".join(blocks) + 'data "cloud_vault" "password" {}\n'

    def arguments(self, resource: Resource) -> list[str]:
        lines = [f'name = "{resource.name}"', f'size = "{resource.size}"']
        if resource.reads_secret:
            lines.append('note = "password=${data.cloud_vault.password.value}"')
        return lines

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def create_by_hand(self, resource: Resource) -> CloudObject:
        settings = {"size": str(resource.size), "note": None, "region": REGIONS[resource.alias]}
        return self._create(resource.kind, resource.name, None, settings)

    def answer(self, question: Json) -> Json:
        job, prior = question["job"], question.get("prior")
        match question["call"]:
            case "schema":
                return self._schemas(job)
            case "data":
                return {"object": {"value": f"{SECRET_PREFIX}from-the-vault"}}
            case "upgrade":
                names = self._attributes(job, question["type"])
                return {"object": {name: prior.get(name) for name in names}}
            case "read":
                return {"object": self._read(question, prior["id"], prior.get("secret"))}
            case "import":
                found = self._read(question, question["id"], secret=None)
                entry = {"type_name": question["type"], "object": found}
                return {"imported": [entry] if found else []}
            case "plan":
                return self._plan(question)
            case "apply":
                return self._apply(question)
            case _:
                return self._stop(job, question["process"])

    def _attributes(self, job: str, type_name: str) -> dict[str, dict[str, bool]]:
        """Version 1 of the schema drops `colour`, and adds `tier`."""
        attributes = {
            "id": {"computed": True},
            "name": {"required": True},
            "size": {"optional": True},
            "note": {"optional": True},
            "tier" if self._schema_versions[job] else "colour": {"optional": True},
        }
        if type_name == self.TYPES["secret"]:
            attributes["secret"] = {"computed": True, "sensitive": True}
        return attributes

    def _schemas(self, job: str) -> Json:
        def schema(attributes: dict[str, dict[str, bool]], version: int = 0) -> Json:
            listed = [{"name": k, "type_as_json": '"string"', **v} for k, v in attributes.items()]
            return {"version": version, "block": {"attributes": listed}}

        version = self._schema_versions[job]
        return {
            "provider": schema({"region": {"optional": True}}),
            "resources": {
                t: schema(self._attributes(job, t), version) for t in self.TYPES.values()
            },
            "data_sources": {
                "cloud_vault": schema({"value": {"computed": True, "sensitive": True}})
            },
            "capabilities": {
                "plan_destroy": self._protocol == 6,
                "get_provider_schema_optional": True,
            },
        }

    def _read(self, question: Json, object_id: str, secret: str | None) -> Json:
        found = self.find(object_id)
        if not found or not found.alive or self._settings[found]["region"] != question["region"]:
            return None
        values = {"id": found.id, "name": found.name, "secret": secret, **self._settings[found]}
        names = self._attributes(question["job"], question["type"])
        return {name: values.get(name) for name in names}

    def _plan(self, question: Json) -> Json:
        held = self._held.get(question["job"])
        if held and held[0].moment == "plan":
            self.reached_plan.add(question["job"])
            held[1].wait()
        prior, wanted = question["prior"], question["wanted"]
        if wanted and not prior:
            wanted |= {name: UNKNOWN for name in ("id", "secret") if name in wanted}
        renamed = prior and wanted and prior["name"] != wanted["name"]
        paths = [{"steps": [{"attribute": "name"}]}] if renamed else []
        return {"object": wanted, "requires_replace": paths}

    def _apply(self, question: Json) -> Json:
        job, prior, wanted = question["job"], question["prior"], question["wanted"]
        action: Action = "create" if not prior else "update" if wanted else "delete"
        with self._mutex:
            if action == "create":
                kind = next(k for k, name in self.TYPES.items() if name == question["type"])
                if self._is_taken(kind, wanted["name"]):
                    return _failure(None, f"AlreadyExists: the name {wanted['name']} is taken")
                target = self._create(kind, wanted["name"], job, {"region": question["region"]})
                wanted["id"] = target.id
                if target.secret:
                    wanted["secret"] = target.secret
            else:
                found = self.find(prior["id"])
                if not found or not found.alive or self._region(found) != question["region"]:
                    return _failure(prior, "NotFound") if wanted else _success(None)
                target = found
            if wanted:
                self._settings[target] |= {"size": wanted["size"], "note": wanted["note"]}
            change = self._begin(job, action, target, question["process"])

        change.over.wait()
        if change.cut_short == "panic":
            return "panic"
        if change.cut_short:
            so_far = wanted if action == "create" and change.cut_short == "partial" else prior
            return _failure(so_far, f"waiting for the {action} of {target.name}: context canceled")
        if action == "create":
            target.answered_at = time.monotonic()
        return _success(wanted)

    def _region(self, target: CloudObject) -> str | None:
        return self._settings[target]["region"]

    def _create(
        self, kind: Kind, name: str, creator: str | None, settings: dict[str, str | None]
    ) -> CloudObject:
        object_id = name if kind == "named" else f"i-{len(self.objects) + 1:04}"
        made = self._add(kind, object_id, name, creator)
        made.secret = f"{SECRET_PREFIX}{uuid.uuid4().hex}" if kind == "secret" else None
        self._settings[made] = settings
        return made

    def _stop(self, job: str, process: int) -> None:
        held = self._held.get(job)
        if held and held[0].stop and held[0].stop.reaction not in (None, "ignore"):
            for change in self.changes_by(job):
                if change.process == process:
                    change.end(held[0].stop.reaction)


def _success(new: Json) -> Json:
    return {"object": new, "diagnostics": []}


def _failure(new: Json, text: str) -> Json:
    return {"object": new, "diagnostics": [{"severity": ERROR, "summary": text}]}


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, cloud: Simulated) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.cloud = cloud
        threading.Thread(target=self.serve_forever, args=(0.2,), daemon=True).start()


class _Handler(socketserver.StreamRequestHandler):
    server: _Server

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # Providers are killed all the time here.
            line = self.rfile.readline()
            if line.endswith(b"\n"):
                reply = self.server.cloud.answer(json.loads(line))
                self.wfile.write(json.dumps(reply).encode() + b"\n")


@cache
def _installed_provider() -> Path:
    def install(mirror: Path) -> None:
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
        package = mirror / Simulated.SOURCE / "1.0.0" / f"linux_{architecture}"
        package.mkdir(parents=True)
        shutil.copy(tools.test_provider(), package / "terraform-provider-cloud_v1.0.0")

    return tools.made_once(hashlib.sha256(tools.test_provider().read_bytes()).hexdigest(), install)
