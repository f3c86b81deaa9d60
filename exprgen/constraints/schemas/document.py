"""The parts of a schema, with their places, and what their references lead to."""

import re
from typing import Any, NoReturn

from referencing import Registry, jsonschema
from referencing.exceptions import Unresolvable

from exprgen.errors import GrammarError

_SPECIFICATIONS = {
    4: jsonschema.DRAFT4,
    6: jsonschema.DRAFT6,
    7: jsonschema.DRAFT7,
    2019: jsonschema.DRAFT201909,
    2020: jsonschema.DRAFT202012,
}
_DRAFT = re.compile(r"https?://json-schema\.org/(?:draft-0([467])/|draft/(2019|2020)-\d\d/|)(?:hyper-)?schema#?")


class Document:
    def __init__(self, root: Any) -> None:
        self._top, self._nodes = root, dict[int, "Node"]()
        declared = root.get("$schema") if isinstance(root, dict) else None
        match = _DRAFT.fullmatch(declared) if isinstance(declared, str) else None
        if isinstance(declared, str) and re.search("draft-0[0-3]", declared):
            raise GrammarError(f"cannot enforce $schema at #: drafts 4 to 2020-12 are read, not {declared}")
        self.draft = int(match[1] or match[2] or 2020) if match else 2020
        self.specification = _SPECIFICATIONS[self.draft]
        # With no `retrieve`, a registry fetches nothing.
        resource = self.specification.create_resource(root if self._has_id(root) else _without_id(root))
        self.root = self.node(root, Registry().resolver_with_root(resource), None)

    def node(self, schema: Any, resolver: Any, origin: tuple[Node, str] | None) -> Node:
        """One for each subschema. `origin` is the node and the keyword that led to it."""
        if id(schema) not in self._nodes:
            if not isinstance(schema, dict | bool):
                fault = f"a schema is an object, true or false, not {type(schema).__name__}"
                origin[0].refuse(origin[1], fault) if origin else _fail(fault)
            self._nodes[id(schema)] = Node(self, schema, resolver, origin)
        return self._nodes[id(schema)]

    def resolver_within(self, schema: Any, resolver: Any) -> Any:
        has_id = self._has_id(schema)
        return resolver.in_subresource(self.specification.create_resource(schema)) if has_id else resolver

    def pointer_to(self, schema: Any) -> str | None:
        """None for a schema that we made ourselves."""
        pending = [("#", self._top)]
        for pointer, value in pending:
            if value is schema:
                return pointer
            parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
            pending += [(f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}", part) for key, part in parts]
        return None

    def _has_id(self, schema: Any) -> bool:
        return isinstance(schema, dict) and isinstance(schema.get("id" if self.draft == 4 else "$id"), str)


class Node:
    """It compares by identity."""

    __slots__ = ("_origin", "_resolver", "document", "schema")

    def __init__(self, document: Document, schema: Any, resolver: Any, origin: tuple[Node, str] | None) -> None:
        self.document, self.schema, self._resolver, self._origin = document, schema, resolver, origin

    def child(self, keyword: str, schema: Any) -> Node:
        return self.document.node(schema, self.document.resolver_within(schema, self._resolver), (self, keyword))

    def target(self, keyword: str = "$ref") -> Node:
        reference = self.schema[keyword]
        try:
            resolved = self._resolver.lookup(reference)
        except Unresolvable, AttributeError, TypeError, ValueError:  # the last three for a malformed neighbour
            self.refuse(keyword, f"{reference!r} is not in this schema, and nothing is fetched")
        return self.document.node(resolved.contents, resolved.resolver, (self, keyword))

    def refuse(self, keyword: str, reason: str) -> NoReturn:
        pointer = self.document.pointer_to(self.schema)
        if pointer is None and self._origin:
            self._origin[0].refuse(self._origin[1], reason)
        _fail(f"cannot enforce {keyword} at {pointer}: {reason}")


def _without_id(schema: Any) -> Any:
    """An id that is no string names nothing."""
    malformed = isinstance(schema, dict) and not all(isinstance(schema.get(key, ""), str) for key in ("id", "$id"))
    return {key: value for key, value in schema.items() if key not in ("id", "$id")} if malformed else schema


def _fail(message: str) -> NoReturn:
    raise GrammarError(message) from None
