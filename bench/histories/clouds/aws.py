"""The real AWS provider, with a proxy that makes moto's tables and gateways slow to create."""

import contextlib
import http.client
import json
import re
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from bench import tools
from bench.histories.clouds.base import Cloud, CloudObject
from bench.histories.configuration import Configuration, Resource
from bench.histories.servers import job_of
from bench.servers import moto
from bench.servers.loopback import Reply, Request, Server

NOT_PASSED_ON = {"content-length", "transfer-encoding", "connection", "x-amz-crc32"}


class Aws(Cloud):
    SOURCE = "registry.terraform.io/hashicorp/aws"
    TYPES = {"minted": "aws_nat_gateway", "named": "aws_dynamodb_table"}
    SETTLE_SECONDS = 2.0

    def __init__(self, scratch: Path, protocol: int) -> None:
        super().__init__(scratch, protocol)
        self._servers = contextlib.ExitStack()
        self._moto = urlsplit(self._servers.enter_context(moto.running(scratch)).url).netloc
        self._proxy = Server(self._answer, latency=0)
        self._servers.callback(self._proxy.close)
        self._subnet = _field(self._call_ec2(Action="DescribeSubnets"), "subnetId")

    @classmethod
    def plugins(cls) -> Path:
        return tools.LARGE_PLUGINS

    def environment(self, job: str, configuration: Configuration) -> dict[str, str]:
        return {f"AWS_ENDPOINT_URL_{service}": self._proxy.url for service in ("EC2", "DYNAMODB")}

    def providers(self) -> str:
        skipped = ("credentials_validation", "metadata_api_check", "requesting_account_id")
        return 'provider "aws" {\n' + "".join(f"  skip_{it} = true\n" for it in skipped) + "}\n"

    def arguments(self, resource: Resource) -> list[str]:
        if resource.kind == "minted":
            return [
                'connectivity_type = "private"',
                f'subnet_id = "{self._subnet}"',
                f'tags = {{ Name = "{resource.name}" }}',
            ]
        return [
            f'name = "{resource.name}"',
            'billing_mode = "PAY_PER_REQUEST"',
            'hash_key = "id"',
            *("attribute {", '  name = "id"', '  type = "S"', "}"),
        ]

    def close(self) -> None:
        self._servers.close()

    def delete_by_hand(self, target: CloudObject) -> None:
        super().delete_by_hand(target)
        if target.kind == "minted":
            self._call_ec2(Action="DeleteNatGateway", NatGatewayId=target.id)
        else:
            headers = _signed("dynamodb") | {"X-Amz-Target": "DynamoDB_20120810.DeleteTable"}
            self._send(headers, json.dumps({"TableName": target.id}).encode())

    def _answer(self, request: Request) -> Reply:
        job = job_of(request)
        if operation := request.headers.get("X-Amz-Target", "").rpartition(".")[2]:
            parameters = json.loads(request.body)
        else:
            parameters = dict(parse_qsl(request.body.decode()))
            operation = parameters["Action"]
        table = parameters.get("TableName", "")

        with self._mutex:
            reply = self._send(dict(request.headers), request.body)
            if reply.status != 200:
                if operation == "CreateTable":
                    self._is_taken("named", table)
                return reply
            if operation == "CreateTable":
                self._begin(job, "create", self._add("named", table, table, job))
            elif operation == "CreateNatGateway":
                name = parameters["TagSpecification.1.Tag.1.Value"]
                made = self._add("minted", _field(reply, "natGatewayId"), name, job)
                self._begin(job, "create", made)
            elif operation in ("DeleteTable", "DeleteNatGateway"):
                target = self.find(table or parameters["NatGatewayId"])
                if target:
                    self._begin(job, "delete", target).end()
            return self._while_being_made(reply)

    def _while_being_made(self, reply: Reply) -> Reply:
        """As in AWS, a create is answered at once, and the object's status then says to wait."""
        body = reply.body
        for change in self.changes:
            if not change.over.is_set() and change.target.id.encode() in body:
                body = re.sub(rb'("TableStatus": ?)"ACTIVE"', rb'\1"CREATING"', body)
                body = body.replace(b"<state>available</state>", b"<state>pending</state>")
        return Reply(reply.status, body, reply.headers)

    def _call_ec2(self, **parameters: str) -> Reply:
        headers = _signed("ec2") | {"Content-Type": "application/x-www-form-urlencoded"}
        return self._send(headers, urlencode(parameters | {"Version": "2016-11-15"}).encode())

    def _send(self, headers: dict[str, str], body: bytes) -> Reply:
        with contextlib.closing(http.client.HTTPConnection(self._moto, timeout=120)) as connection:
            connection.request("POST", "/", body, headers)
            reply = connection.getresponse()
            kept = {k: v for k, v in reply.getheaders() if k.lower() not in NOT_PASSED_ON}
            return Reply(reply.status, reply.read(), kept)


def _signed(service: str) -> dict[str, str]:
    """moto checks no signature, but reads the service's name from it."""
    scope = f"person/20300101/us-east-1/{service}/aws4_request"
    return {"Authorization": f"AWS4-HMAC-SHA256 Credential={scope}"}


def _field(reply: Reply, name: str) -> str:
    found = re.search(f"<{name}>(.*?)</{name}>", reply.body.decode())
    if not found:
        raise RuntimeError(f"moto's answer has no {name}: {reply.body[:500]!r}")
    return found[1]
