"""The real kubernetes provider, in front of as much of the API as its config maps need."""

import json
from pathlib import Path
from typing import Any

from bench import tools
from bench.histories.clouds.base import Cloud, CloudObject
from bench.histories.configuration import Configuration, Kind, Resource
from bench.histories.servers import job_of
from bench.servers.loopback import Reply, Request, Server

COLLECTION = "/api/v1/namespaces/default/configmaps"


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
        return {"KUBE_HOST": self._server.url, "KUBE_TOKEN": job}

    def providers(self) -> str:
        return 'provider "kubernetes" {}\n'

    def arguments(self, resource: Resource) -> list[str]:
        argument = "name" if resource.kind == "named" else "generate_name"
        return [f'metadata {{ {argument} = "{resource.name}" }}']

    def close(self) -> None:
        self._server.close()

    def _answer(self, request: Request) -> Reply:
        if request.method == "POST" and request.path == COLLECTION:
            return self._create(job_of(request), json.loads(request.body))
        found = self.find(f"default/{request.path.removeprefix(f'{COLLECTION}/')}")
        if not found or not found.alive:
            return _refusal(404, "NotFound")
        if request.method == "DELETE":
            self._begin(job_of(request), "delete", found).over.wait()
        return _document(200, self._documents[found])

    def _create(self, job: str, document: dict[str, Any]) -> Reply:
        metadata = document["metadata"]
        kind: Kind = "named" if metadata.get("name") else "minted"
        name = metadata.get("name") or metadata["generateName"]
        with self._mutex:
            if self._is_taken(kind, name):
                return _refusal(409, "AlreadyExists")
            serial = str(len(self.objects) + 1)
            metadata |= {"uid": serial, "resourceVersion": serial}
            metadata["name"] = name if kind == "named" else f"{name}x{serial}"
            made = self._add(kind, f"default/{metadata['name']}", name, job)
            self._documents[made] = document
            change = self._begin(job, "create", made)
        change.over.wait()
        return _document(201, document)


def _document(status: int, document: dict[str, Any]) -> Reply:
    return Reply(status, json.dumps(document).encode(), {"Content-Type": "application/json"})


def _refusal(status: int, reason: str) -> Reply:
    fields = {"status": "Failure", "reason": reason, "message": reason, "code": status}
    return _document(status, {"kind": "Status", "apiVersion": "v1", **fields})
