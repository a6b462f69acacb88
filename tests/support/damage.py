"""Seeded ways to spoil a saved fit."""

import hashlib
import io
import json
import zipfile

import numpy as np
import pyarrow as pa

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2,
    7,
    2**31,
    2**63,
    10**40,
    0.5,
    -1e300,
    "",
    "x",
    "firm",
    "*",
    [],
    [0],
    {},
]
ODD_NUMBERS = [0, -1, -2, 1, 3, 2**31, 2**62, 0.5, 1e300, np.nan, np.inf, -np.inf]


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members, compression=zipfile.ZIP_STORED):
    """A sound zip, with the fit's checksum as it was."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def forged(members, compression=zipfile.ZIP_STORED):
    """With the fit's checksum renewed too, as the manual defines it."""
    names = sorted(members.keys() - {"format.json"})
    whole = b"".join(f"{name}\n{len(members[name])}\n".encode() + members[name] for name in names)
    header = json.loads(members["format.json"]) | {"sha256": hashlib.sha256(whole).hexdigest()}
    return zipped(members | {"format.json": json.dumps(header).encode()}, compression)


def arrow_bytes(table, **options):
    with pa.ipc.new_file(
        sink := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as writer:
        writer.write_table(table)
    return sink.getvalue()


def pick(rng, choices):
    return list(choices)[rng.integers(len(choices))]


def flipped(data, rng):
    spoiled = bytearray(data)
    for place in rng.integers(len(data), size=rng.integers(1, 4)):
        spoiled[place] ^= int(rng.integers(1, 256))
    return bytes(spoiled)


def truncated(data, rng):
    return data[: rng.integers(len(data))]


def edited(members, rng, header_too=True):
    """One change to a field, a table or a member's bytes, or a member lost or swapped."""
    names = [name for name in members if header_too or name != "format.json"]
    name = "fit.json" if rng.random() < 0.4 else pick(rng, names)
    data, how = members[name], rng.random()
    if how < 0.03:
        return {other: members[other] for other in members if other != name}
    if how < 0.06:
        return members | {name: members[pick(rng, names)]}
    if how < 0.1:
        return members | {name: truncated(data, rng)}
    if how < 0.3:
        return members | {name: flipped(data, rng)}
    return members | {name: _edited_json(data, rng) if name.endswith(".json") else _edited_table(data, rng)}


def _places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


def _edited_json(data, rng):
    places = list(_places(root := json.loads(data)))
    (node, key), (other_node, other_key) = pick(rng, places), pick(rng, places)
    how = rng.random()
    if how < 0.15:
        del node[key]
    elif how < 0.25 and isinstance(node, list):
        node.append(node[key])
    elif how < 0.5:
        node[key] = json.loads(json.dumps(other_node[other_key]))
    elif how < 0.7 and isinstance(node[key], int):
        node[key] = not node[key] if isinstance(node[key], bool) else node[key] + pick(rng, [-1, 1])
    else:
        node[key] = pick(rng, ODD_VALUES)
    return json.dumps(root).encode()


def _edited_table(data, rng):
    table = pa.ipc.open_file(data).read_all()
    position, how = int(rng.integers(table.num_columns)), rng.random()
    name, column = table.column_names[position], table.column(position).combine_chunks()
    if how < 0.15:
        return arrow_bytes(
            table.take(rng.integers(len(table), size=len(table) + rng.integers(-1, 2))).combine_chunks()
        )
    if how < 0.25:
        return arrow_bytes(table.remove_column(position))
    if how < 0.35:
        return arrow_bytes(
            table.set_column(position, name, pick(rng, [*table.columns, pa.nulls(len(table))]))
        )
    is_list = pa.types.is_fixed_size_list(column.type)
    flat = column.flatten() if is_list else column
    values, place = flat.to_pylist(), rng.integers(len(flat))
    number = pick(rng, ODD_NUMBERS)
    if flat.type == pa.float64():
        values[place] = float(number)
    elif flat.type == pa.int64() and isinstance(number, int):
        values[place] = number
    else:
        values[place] = not values[place] if flat.type == pa.bool_() else None
    flat = pa.array(values, flat.type)
    column = pa.FixedSizeListArray.from_arrays(flat, column.type.list_size) if is_list else flat
    return arrow_bytes(table.set_column(position, name, column))
