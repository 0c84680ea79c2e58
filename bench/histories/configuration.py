"""A project's configuration, and the edits that people make to it."""

from dataclasses import dataclass, field, replace
from typing import Literal

Kind = Literal["minted", "named", "secret"]
"""A `minted` object gets a new id, so it can be made twice. A `named` one refuses a name that is
taken. A `secret` one is minted, and its secret comes only with the answer to its create."""

EditName = Literal[
    "add",
    "import",
    "remove",
    "forget",
    "update",
    "replace",
    "replace, creating first",
    "move",
    "reverse the dependency of",
    "switch the provider alias of",
    "upgrade the schema",
]


@dataclass(frozen=True)
class Resource:
    key: str
    """Stays the same through every edit. It has no hyphen."""
    kind: Kind = "minted"
    after: str | None = None
    alias: str | None = None
    """`twin` is another block for the same region, and `west` is another region."""
    reads_secret: bool = False
    """One attribute is sensitive only through a data source's schema."""
    for_each: bool = False
    generation: int = 1
    size: int = 1
    moves: int = 0
    creates_first: bool = False

    @property
    def name(self) -> str:
        """The object's name in the cloud. A replacement has another."""
        return f"{self.key}-gen{self.generation}"

    def label(self, moves: int | None = None) -> str:
        return "moved_" * (self.moves if moves is None else moves) + self.key

    def __str__(self) -> str:
        traits = [self.kind, self.after and f"after {self.after}", self.alias]
        traits += [self.reads_secret and "reads a secret" or None, "for_each" * self.for_each]
        return f"{self.key} ({', '.join(filter(None, traits))})"


def key_of(name: str) -> str:
    return name.partition("-")[0]


@dataclass(frozen=True)
class Edit:
    name: EditName
    key: str = ""
    new: Resource | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.new or self.key}".rstrip()


@dataclass
class Configuration:
    resources: dict[str, Resource] = field(default_factory=dict)
    forgotten: list[Resource] = field(default_factory=list)
    """Each has a `removed` block that keeps its object."""
    imports: dict[str, str] = field(default_factory=dict)
    """The id in each `import` block, by the resource's key."""
    schema_version: int = 0

    def edit(self, edit: Edit) -> None:
        """An edit of a missing resource does nothing, so that any part of a history can run."""
        if edit.new:
            self.resources[edit.new.key] = edit.new
        elif edit.name == "upgrade the schema":
            self.schema_version = 1
        elif edit.key in self.resources:
            self._change(edit.name, self.resources[edit.key])

    def drop(self, key: str) -> None:
        del self.resources[key]
        self.imports.pop(key, None)

    def _change(self, name: EditName, old: Resource) -> None:
        new = old
        match name:
            case "remove" | "forget":
                self.drop(old.key)
                if name == "forget":
                    self.forgotten.append(old)
                return
            case "update":
                new = replace(old, size=old.size + 1)
            case "replace":
                new = replace(old, generation=old.generation + 1)
            case "replace, creating first":
                new = replace(old, generation=old.generation + 1, creates_first=True)
            case "move" if old.key not in self.imports:
                new = replace(old, moves=old.moves + 1)
            case "switch the provider alias of" if old.alias != "west":
                new = replace(old, alias=None if old.alias else "twin")
            case "reverse the dependency of" if old.after in self.resources:
                self.resources[old.after] = replace(self.resources[old.after], after=old.key)
                new = replace(old, after=None)
        self.resources[old.key] = new
