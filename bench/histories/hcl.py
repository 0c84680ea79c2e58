"""Writes a configuration as the engine reads it."""

from bench.histories.clouds.base import Cloud
from bench.histories.configuration import Configuration, Resource


def required_providers(cloud: type[Cloud]) -> str:
    entry = f'{_provider_name(cloud)} = {{ source = "{cloud.SOURCE}" }}'
    return _block("terraform", ["required_providers {", f"  {entry}", "}"])


def module(configuration: Configuration, cloud: Cloud) -> str:
    blocks = [required_providers(type(cloud)), cloud.providers()]
    for resource in configuration.resources.values():
        blocks.append(_resource(resource, configuration, cloud))
        blocks += _moves(resource, cloud)
    for resource in configuration.forgotten:
        lines = [f"from = {block_address(resource, cloud)}", "lifecycle { destroy = false }"]
        blocks += [_block("removed", lines), *_moves(resource, cloud)]
    for key, object_id in configuration.imports.items():
        to = address(configuration.resources[key], cloud)
        blocks.append(_block("import", [f"to = {to}", f'id = "{object_id}"']))
    return "".join(blocks)


def block_address(resource: Resource, cloud: Cloud, moves: int | None = None) -> str:
    return f"{cloud.TYPES[resource.kind]}.{resource.label(moves)}"


def address(resource: Resource, cloud: Cloud) -> str:
    return block_address(resource, cloud) + ('["main"]' if resource.for_each else "")


def _resource(resource: Resource, configuration: Configuration, cloud: Cloud) -> str:
    lines = cloud.arguments(resource)
    if resource.for_each:
        lines.append('for_each = toset(["main"])')
    if resource.alias:
        lines.append(f"provider = {_provider_name(type(cloud))}.{resource.alias}")
    if earlier := configuration.resources.get(resource.after or ""):
        lines.append(f"depends_on = [{block_address(earlier, cloud)}]")
    if resource.creates_first:
        lines.append("lifecycle { create_before_destroy = true }")
    return _block(f'resource "{cloud.TYPES[resource.kind]}" "{resource.label()}"', lines)


def _moves(resource: Resource, cloud: Cloud) -> list[str]:
    places = [block_address(resource, cloud, moves) for moves in range(resource.moves + 1)]
    return [
        _block("moved", [f"from = {old}", f"to = {new}"])
        for old, new in zip(places, places[1:], strict=False)
    ]


def _provider_name(cloud: type[Cloud]) -> str:
    return cloud.SOURCE.rpartition("/")[2]


def _block(head: str, lines: list[str]) -> str:
    return f"{head} {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
