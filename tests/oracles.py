"""Expressions as nested tuples, read by Python's own parser or by a stack, with none of exprgen's code."""

import ast
import math

BINARY = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}


def from_infix(text):
    def convert(node):
        if isinstance(node, ast.BinOp):
            return BINARY[type(node.op)], convert(node.left), convert(node.right)
        if isinstance(node, ast.UnaryOp):
            return ("-", convert(node.operand)) if isinstance(node.op, ast.USub) else convert(node.operand)
        if isinstance(node, ast.Call):
            return node.func.id, *map(convert, node.args)
        return (node.id if isinstance(node, ast.Name) else node.value,)

    return convert(ast.parse(text, mode="eval").body)


def from_prefix(text, half_is_number=False):
    stack = []
    for word in reversed(text.split(" ")):
        count = 2 if word in (*BINARY.values(), "hypot") else int(word.isalpha() and word not in ("C", "pi"))
        tree = (word, *(stack.pop() for _ in range(count)))
        if tree[:2] == ("*", ("-1",)):
            tree = ("-", tree[2])
        stack.append(("sqrt", tree[1]) if word == "**" and tree[2] == ("0.5",) and not half_is_number else tree)
    (tree,) = stack
    return tree


READERS = {"infix": from_infix, "prefix": from_prefix}


def symbols(tree):
    return [tree[0], *(symbol for child in tree[1:] for symbol in symbols(child))]


def obeys(tree, task):
    used = symbols(tree)

    def clean(tree):
        banned = dict(task.forbid_inside).get(tree[0], ())
        return all(clean(child) and not set(symbols(child)) & set(banned) for child in tree[1:])

    return (
        set(used) <= {*task.vars, *task.ops, *("C" if task.constant else "")}
        and len(used) <= (task.max_nodes or math.inf)
        and (task.max_constants is None or used.count("C") <= task.max_constants)
        and (not task.require_vars or set(task.vars) <= set(used))
        and clean(tree)
    )


def all_trees(task, largest):
    """Every tree of the task's symbols up to a size, whatever its limits."""
    binary = [name for name in task.ops if name in BINARY.values()]
    unary = [name for name in task.ops if name.isalpha() or name == "-"]
    by_size = {1: [(name,) for name in (*task.vars, "C")]}
    for size in range(2, largest + 1):
        by_size[size] = [(name, tree) for name in unary for tree in by_size[size - 1]] + [
            (name, left, right)
            for name in binary
            for split in range(1, size - 1)
            for left in by_size[split]
            for right in by_size[size - 1 - split]
        ]
    return [tree for trees in by_size.values() for tree in trees]


_FUNCTIONS = {
    "+": lambda a, b: a + b,
    "-": lambda a, b=None: -a if b is None else a - b,
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b,
    "div": lambda a, b: a / b,
    "**": math.pow,
    "ln": math.log,
    "abs": abs,
    "Abs": abs,
}


def value(tree, point):
    """NaN outside the domain."""
    name, *children = tree
    if not children:
        return {"pi": math.pi, **point}[name] if isinstance(name, str) else float(name)
    try:
        return (_FUNCTIONS.get(name) or getattr(math, name.replace("arc", "a")))(
            *(value(child, point) for child in children)
        )
    except ArithmeticError, ValueError:
        return math.nan
