"""`unevaluatedProperties` and `unevaluatedItems`, where what the other keywords evaluate is always the same."""

from collections.abc import Iterator

from exprgen.constraints.schemas.document import Node
from exprgen.constraints.schemas.keywords import argument, of_arrays, of_objects
from exprgen.constraints.schemas.values import ANY_VALUE, NO_VALUE, Values
from exprgen.engine.terms.term import ANYTHING

_DEPENDS_ON_VALUE = ("anyOf", "oneOf", "if", "dependentSchemas", "contains", "$dynamicRef", "$recursiveRef")


def unevaluated(node: Node, keyword: str, valid: bool) -> Values:
    """It acts as `additionalProperties` or `items` would, beside all that its neighbours list."""
    given, others = node.schema[keyword], ANY_VALUE if valid else NO_VALUE
    if given is True or given == {}:
        return others
    parts = list(_always_applied(node, keyword))
    covering = "additionalProperties" if keyword == "unevaluatedProperties" else "items"
    if any(keyword in part.schema for part in parts[1:]) or any(_covers(part, covering) for part in parts):
        return others
    if keyword == "unevaluatedProperties":
        listed = {
            kind: {name: True for part in parts for name in argument(part, kind, dict, {})}
            for kind in ("properties", "patternProperties")
        }
        stand_in = node.child(keyword, {**listed, covering: given})
        shapes = [shape._replace(order=()) for shape in of_objects(stand_in, valid, lambda _: ANYTHING)]
        return others._replace(objects=tuple(shapes))
    length = max(len(part.schema.get("items") or argument(part, "prefixItems", list, [])) for part in parts)
    stand_in = node.child(keyword, {"items": [True] * length, "additionalItems": given})
    return others._replace(arrays=tuple(of_arrays(stand_in, valid)))


def _covers(node: Node, keyword: str) -> bool:
    """Whether it evaluates all that is left."""
    is_tuple = keyword == "items" and isinstance(node.schema.get(keyword), list)
    return ("additionalItems" if is_tuple else keyword) in node.schema


def _always_applied(origin: Node, keyword: str) -> Iterator[Node]:
    found = [origin]
    for node in found:
        if isinstance(node.schema, bool):
            continue
        if clash := next((other for other in _DEPENDS_ON_VALUE if other in node.schema), None):
            origin.refuse(keyword, f"beside {clash}, what it covers depends on the value")
        yield node
        parts = [node.child("allOf", each) for each in argument(node, "allOf", list, [])]
        found += [part for part in parts + [node.target() for _ in node.schema.keys() & {"$ref"}] if part not in found]
