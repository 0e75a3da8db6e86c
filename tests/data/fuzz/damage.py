"""Ways to damage a file. Each takes its bytes and a `random.Random`."""

import re

ODD_CELLS = (
    "", " ", "nan", "NA", "inf", "-inf", "1e308", "3e38", "-3e38", "1e-320", "0", "-1", "1", "2.5",
    "9" * 20, "9" * 5000, "1,5", "1.2.3", "1e", "-", ".", "0x10", "٣", "²", "#", "#REF!", '"', '""',
    "walk", "time", "label", "12:30", "25:61:61", "2024-02-30", "0001-01-01", "01/02/2024",
    "9999-12-31 23:59:59", "1700000000", "\ufeff", "\r", "%s", "(", "é" * 300, "(" * 5000,
    " " * 5000, "0." * 2500,
)  # fmt: skip
_MARKS = b"\0\n\r\t ,;|\"'#.-e:0\x1a\xff\xc3"
_CELL = re.compile(rb"[^,;\t \r\n]+")


def cut(content, rng):
    return content[: rng.choice([0, 1, *rng.choices(range(len(content) + 1), k=8)])]


def _place(content, rng):
    """Prefers the two ends of the file, where headers and directories lie."""
    near = rng.randrange(min(len(content), 150) + 1)
    return rng.choice([near, len(content) - near, rng.randrange(len(content) + 1)])


def flip(content, rng):
    at = _place(content, rng)
    flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in content[at : at + 1])
    return content[:at] + flipped + content[at + 1 :]


def overwrite(content, rng):
    at, new = _place(content, rng), rng.choice([b"\0", b"\xff", rng.randbytes(1)])
    new *= rng.choice([1, 2, 4, 30])
    return content[:at] + new + content[at + len(new) :]


def insert(content, rng):
    at = _place(content, rng)
    return content[:at] + bytes(rng.choices(_MARKS, k=rng.randint(1, 3))) + content[at:]


def delete(content, rng):
    at = _place(content, rng)
    return content[:at] + content[at + rng.choice([1, 1, 5, 200]) :]


def move_lines(content, rng):
    lines = content.splitlines(keepends=True)
    a, b = sorted(rng.choices(range(len(lines) + 1), k=2))
    above, some, below = lines[:a], lines[a:b], lines[b:]
    orders = [
        above + below,
        above + some * 2 + below,
        above + some[::-1] + below,
        some + above + below,
        above + rng.sample(some, len(some)) + below,
        lines[: rng.randint(1, 4)],
        lines[1:],
    ]
    return b"".join(rng.choice(orders))


def change_cells(content, rng):
    """Corrupts, overwrites with its neighbour or deletes one cell, or part or all of a column."""
    lines = content.splitlines(keepends=True)
    first = rng.choice([0, 1, 1, rng.randrange(len(lines) + 1)])
    column, new = rng.choice([0, -1, *range(6)]), rng.choice([None, *ODD_CELLS])
    for row in range(first, len(lines))[: rng.choice([1, 1, 1, 12, None])]:
        if cells := list(_CELL.finditer(line := lines[row])):
            cell, neighbour = cells[column % len(cells)], cells[(column + 1) % len(cells)]
            text = neighbour[0] if new is None else new.encode()
            lines[row] = line[: cell.start()] + text + line[cell.end() :]
    return b"".join(lines)


def drop_column(content, rng):
    column = rng.randrange(4)
    pattern = rb"(?m)^((?:[^,;\t\n]*[,;\t]){%d})[^,;\t\n]*[,;\t]?" % column
    return re.sub(pattern, rb"\1", content)


def encode_otherwise(content, rng):
    text = content.decode("latin-1").replace("a", "ä")
    return text.encode(rng.choice(["utf-16", "utf-16-be", "utf-32", "latin-1", "utf-7", "cp500"]))


_OF_BYTES = (cut, flip, flip, overwrite, overwrite, insert, delete)
_OF_TEXT = (*_OF_BYTES, *[move_lines] * 4, *[change_cells] * 12, drop_column, encode_otherwise)


def damaged(name, content, rng):
    ways = _OF_TEXT if name.endswith((".csv", ".txt")) else _OF_BYTES
    for way in rng.choices(ways, k=rng.choice([1, 1, 2, 3])):
        content = way(content, rng)
    return content
