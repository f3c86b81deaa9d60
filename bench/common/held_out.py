"""A second scenario, which shows whether a gain on the first carries over. Tune nothing to it."""

from common.workloads import Scenario

HELD_OUT = Scenario(
    lark=r"""
start: "SELECT " columns " FROM " NAME where? order? limit? ";"
columns: "*" | column (", " column)*
column: NAME | ("COUNT(" | "SUM(" | "AVG(" | "MAX(" | "MIN(") (NAME | "*") ")"
where: " WHERE " test ((" AND " | " OR ") test)*
test: NAME (" = " | " != " | " < " | " <= " | " > " | " >= " | " LIKE ") (NUMBER | TEXT)
order: " ORDER BY " NAME (" ASC" | " DESC")?
limit: " LIMIT " NUMBER
NAME: /[a-z][a-z0-9_]*/
NUMBER: /[0-9]+/
TEXT: /'[^'\x00-\x1f]*'/
""",
    gbnf=r"""
root ::= "SELECT " columns " FROM " name where? order? limit? ";"
columns ::= "*" | column (", " column)*
column ::= name | ("COUNT(" | "SUM(" | "AVG(" | "MAX(" | "MIN(") (name | "*") ")"
where ::= " WHERE " test ((" AND " | " OR ") test)*
test ::= name (" = " | " != " | " < " | " <= " | " > " | " >= " | " LIKE ") (number | text)
order ::= " ORDER BY " name (" ASC" | " DESC")?
limit ::= " LIMIT " number
name ::= [a-z] [a-z0-9_]*
number ::= [0-9]+
text ::= "'" [^'\x00-\x1f]* "'"
""",
    budget=64,
    system="You turn requests about a shop's database into SQL. Answer with one query on one line.",
    template="From {table}, list {columns} where the brand is {brand} and the {measure} is {bound}{ending}.",
    words={
        "table": ["products", "orders", "returns", "shipments", "offers", "inventory"],
        "columns": ["the name", "name and color", "id, name and size", "code and supplier", "all columns"],
        "brand": ["Acme", "Blue River", "Northwind", "Zenith", "Old Mill", "Kestrel", "Polar Star"],
        "measure": ["price", "weight", "stock", "discount"],
        "bound": ["above 15", "below 200", "at least 8", "under 75", "more than 1200"],
        "ending": ["", ", sorted by date", ", highest rating first", ", only 5 rows"],
    },
)
