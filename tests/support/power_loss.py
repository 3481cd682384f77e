"""What a disk may hold after a power loss, given the calls that came before it.

A tree maps names to a file's bytes, or to another tree.
"""

import enum
import functools
import os
from pathlib import Path
from typing import NamedTuple

SECTOR = 512


class Op(enum.StrEnum):
    """As in standins/disk/disk.h, but for the last."""

    MAKE_FOLDER = "m"
    OPEN = "o"
    READ = "r"
    WRITE = "w"
    TRUNCATE = "t"
    ALLOCATE = "a"
    FLUSH = "f"
    RENAME = "n"
    UNLINK = "u"
    LOSE_POWER = "!"


class Call(NamedTuple):
    op: Op
    path: Path  # From the top of the disk.
    number: int
    error: int
    data: bytes


def nothing():
    return False


def everything():
    return True


def tree_after(calls, keep=nothing):
    """`keep()` says whether a change that was not flushed has reached the disk all the same.

    Such a change is a sector's bytes, a truncation, or one call's change to a folder's names.
    """
    top = _Node({})
    for call in calls:
        if call.op == Op.LOSE_POWER:
            top = _Node.holding(top.tree(nothing))
        else:
            _apply(call, top)
    return top.tree(keep)


def read_tree(path):
    if path.is_dir():
        return {each.name: read_tree(each) for each in path.iterdir()}
    return path.read_bytes()


def write_tree(path, tree):
    if isinstance(tree, bytes):
        path.write_bytes(tree)
        return
    path.mkdir()
    for name, child in tree.items():
        write_tree(path / name, child)


class _Node:
    """A file, whose contents are bytes, or a folder, whose contents map names to nodes."""

    def __init__(self, contents):
        self.flushed = contents
        self.pending = []  # Functions from contents to contents.

    @classmethod
    def holding(cls, tree):
        if isinstance(tree, bytes):
            return cls(tree)
        return cls({name: cls.holding(child) for name, child in tree.items()})

    def contents(self, keep=everything):
        contents = self.flushed
        for change in self.pending:
            contents = change(contents) if keep() else contents
        return contents

    def tree(self, keep):
        contents = self.contents(keep)
        if isinstance(contents, bytes):
            return contents
        return {name: node.tree(keep) for name, node in contents.items() if node}

    def find(self, path):
        return functools.reduce(lambda node, name: node.contents().get(name), path.parts, self)

    def name(self, nodes):
        self.pending.append(lambda names: names | nodes)

    def truncate(self, size):
        self.pending.append(lambda old: old[:size].ljust(size, b"\0"))

    def write(self, start, data):
        def change(start, data, old):
            return old[:start].ljust(start, b"\0") + data + old[start + len(data) :]

        while part := data[: SECTOR - start % SECTOR]:
            self.pending.append(functools.partial(change, start, part))
            start, data = start + len(part), data[len(part) :]


def _apply(call, top):
    node, name = top.find(call.path), call.path.name
    if call.error:
        # Linux forgets the pages that it could not flush, so a second flush proves nothing.
        if call.op == Op.FLUSH and node and isinstance(node.flushed, bytes):
            node.pending = []
        return
    folder = top.find(call.path.parent)
    match call.op:
        case Op.MAKE_FOLDER:
            folder.name({name: _Node({})})
        case Op.OPEN if not node and call.number & os.O_CREAT:
            folder.name({name: _Node(b"")})
        case _ if not node:  # It is open, but has lost its name.
            pass
        case Op.OPEN if call.number & os.O_TRUNC:
            node.truncate(0)
        case Op.WRITE:
            node.write(call.number - len(call.data), call.data)
        case Op.TRUNCATE:
            node.truncate(call.number)
        case Op.FLUSH:
            node.flushed, node.pending = node.contents(), []
        case Op.RENAME:
            folder.name({name: None, Path(call.data.decode()).name: node})
        case Op.UNLINK:
            folder.name({name: None})
