"""The real kubernetes provider, in front of as much of the API as its config maps need."""

import io
import json
from pathlib import Path
from typing import Any

from bench import tools
from bench.histories.clouds.base import Cloud, CloudObject
from bench.histories.configuration import Configuration, Kind, Resource
from bench.servers.loopback import Reply, Request, Server

COLLECTION = "api/v1/namespaces/default/configmaps"
PROTOBUF_MAGIC = b"k8s\0"
# The numbers of fields: in the envelope, in a config map, and in its metadata.
RAW_OBJECT, METADATA, NAME, GENERATE_NAME = 2, 1, 1, 2
LENGTH_DELIMITED = 2


class Kubernetes(Cloud):
    SOURCE = "registry.terraform.io/hashicorp/kubernetes"
    TYPES = {"minted": "kubernetes_config_map_v1", "named": "kubernetes_config_map_v1"}
    SETTLE_SECONDS = 1.0

    def __init__(self, scratch: Path, protocol: int) -> None:
        super().__init__(scratch, protocol)
        self._documents: dict[CloudObject, dict[str, Any]] = {}
        self._server = Server(self._answer, latency=0)

    @classmethod
    def plugins(cls) -> Path:
        return tools.KUBERNETES_PLUGINS

    def environment(self, job: str, configuration: Configuration) -> dict[str, str]:
        # Without TLS the provider sends no credentials, so the job's id goes into the path.
        return {"KUBE_HOST": f"{self._server.url}/{job}"}

    def providers(self) -> str:
        return 'provider "kubernetes" {}\n'

    def arguments(self, resource: Resource) -> list[str]:
        argument = "name" if resource.kind == "named" else "generate_name"
        return [f'metadata {{ {argument} = "{resource.name}" }}']

    def close(self) -> None:
        self._server.close()

    def _answer(self, request: Request) -> Reply:
        job, _, path = request.path.removeprefix("/").partition("/")
        if request.method == "POST" and path == COLLECTION:
            return self._create(job, request.body)
        found = self.find(f"default/{path.removeprefix(f'{COLLECTION}/')}")
        if not found or not found.alive:
            return _refusal(404, "NotFound")
        if request.method == "DELETE":
            self._begin(job, "delete", found).over.wait()
        return _document(200, self._documents[found])

    def _create(self, job: str, body: bytes) -> Reply:
        # The provider sends protobuf, and also accepts JSON in reply.
        config_map = _fields(body.removeprefix(PROTOBUF_MAGIC))[RAW_OBJECT]
        asked = _fields(_fields(config_map)[METADATA])
        kind: Kind = "named" if asked[NAME] else "minted"
        name = (asked[NAME] or asked[GENERATE_NAME]).decode()
        with self._mutex:
            if self._is_taken(kind, name):
                return _refusal(409, "AlreadyExists")
            serial = str(len(self.objects) + 1)
            metadata = {"namespace": "default", "uid": serial, "name": name}
            if kind == "minted":
                metadata |= {"generateName": name, "name": f"{name}x{serial}"}
            document = {"kind": "ConfigMap", "apiVersion": "v1", "metadata": metadata}
            made = self._add(kind, f"default/{metadata['name']}", name, job)
            self._documents[made] = document
            change = self._begin(job, "create", made)
        change.over.wait()
        return _document(201, document)


def _fields(message: bytes) -> dict[int, bytes]:
    """The strings and messages in a protobuf message whose other fields are all integers."""
    stream, fields = io.BytesIO(message), {}
    while stream.tell() < len(message):
        number, wire_type = divmod(_varint(stream), 8)
        value = _varint(stream)
        if wire_type == LENGTH_DELIMITED:
            fields[number] = stream.read(value)
    return fields


def _varint(stream: io.BytesIO) -> int:
    byte = stream.read(1)[0]
    return byte if byte < 0x80 else byte - 0x80 + (_varint(stream) << 7)


def _document(status: int, document: dict[str, Any]) -> Reply:
    return Reply(status, json.dumps(document).encode(), {"Content-Type": "application/json"})


def _refusal(status: int, reason: str) -> Reply:
    fields = {"status": "Failure", "reason": reason, "message": reason, "code": status}
    return _document(status, {"kind": "Status", "apiVersion": "v1", **fields})
