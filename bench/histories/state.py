"""Reads a state, with no help from tfbelay or the engine."""

import json
from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    address: str
    id: str
    tainted: bool
    deposed: bool
    secret: str | None
    summary: str
    """All that two runs of one history must agree on. Ids depend on the order of the creates."""


def entries_in(state: bytes) -> list[Entry] | None:
    """None if the bytes are not a state. No bytes at all are a state with no objects."""
    if not state:
        return []
    entries = []
    try:
        for resource in json.loads(state)["resources"]:
            for instance in resource["instances"] if resource["mode"] == "managed" else []:
                key = f'["{instance["index_key"]}"]' if "index_key" in instance else ""
                address = f"{resource['type']}.{resource['name']}{key}"
                attributes = instance["attributes"]
                facts = [address, resource["provider"]]
                facts += [attributes.get(name) for name in ("name", "size", "note")]
                facts += [instance.get(name) for name in ("dependencies", "sensitive_attributes")]
                facts += [instance.get(name) for name in ("status", "create_before_destroy")]
                entry = Entry(
                    address,
                    attributes["id"],
                    tainted=instance.get("status") == "tainted",
                    deposed="deposed" in instance,
                    secret=attributes.get("secret"),
                    summary=json.dumps(facts),
                )
                entries.append(entry)
    except (ValueError, KeyError):
        return None
    return entries
