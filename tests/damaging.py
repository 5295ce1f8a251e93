"""Random damage to bytes, text, archives, JSON and arrays."""

import copy
import re
import zipfile
from io import BytesIO

import numpy as np

TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\r ,;\"'=<>{}[]#-.\\/\xff"),
    *b"NA nan inf -1 0 1e999 99999999999999999999 1,234 LM=0 LM=3 POINTS=2 IMAGE= SCALE= x y z X1 Label".split(),
    *b"null true [] {} &#0; <box> </part> bodyparts individuals coords Total origin scale id".split(),
    *(text.encode() for text in ("\ufeff", "\u2028", "٣", "²", "İ")),
    b"\xff\xff\xff\x7f",
    bytes(4),
]
ODD_VALUES = [None, True, -1, 0, 1, 2, 3, 255, 2**15, 2**31, 10**30, 0.5, 1e-30, 1e30, "", "a", [], [0], [[]], {}]


def damage_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        start = rng.randrange(min(len(content), rng.choice([300, len(content)])) + 1)
        end = start + rng.choice([0, 1, 1, 2, 4, 20, len(content)])
        token = rng.choice([*TOKENS[: rng.choice([24, None])], b"", rng.randbytes(1), content[start:end] * 2])
        if rng.random() < 0.5:  # Binary formats must keep their offsets to be read any further.
            token = rng.choice([token, rng.randbytes(1)])
            end = start + len(token)
        content[start:end] = token
    return bytes(content)


def damage_text(content, rng):
    if rng.random() < 0.4:
        return damage_bytes(content, rng)
    parts = re.split(rng.choice([rb"(?<=\n)", rb"([\w.]+)"]), content)
    for _ in range(rng.choice([1, 1, 2, 5])):
        parts[rng.randrange(len(parts))] = rng.choice([b"", rng.choice(parts), rng.choice(TOKENS)])
    return b"".join(parts)


def damage_archive(content, rng):
    """Damage a member and mend its checksum, or else damage the archive itself."""
    if rng.random() < 0.3:
        return damage_bytes(content[::-1], rng)[::-1]  # The directory is at the end.
    stream = BytesIO()
    with zipfile.ZipFile(BytesIO(content)) as source, zipfile.ZipFile(stream, "w") as target:
        names = source.namelist()
        victim = rng.choice([name for name in names if name.endswith((".json", "sheet2.xml"))] * len(names) + names)
        for name in names:
            target.writestr(name, damage_text(source.read(name), rng) if name == victim else source.read(name))
    return stream.getvalue()


def damage_json(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.95:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value = copy.copy(value)
        if rng.random() < 0.05:
            del value[key]
        else:
            value[key] = damage_json(value[key], rng)
        return value
    nearby = [value + 1, value - 1, 2 * value, 50 * value] if isinstance(value, int | float) else []
    return rng.choice(rng.choice([nearby, []]) or ODD_VALUES)


def damage_array(array, rng):
    if array.ndim == 0 or array.size == 0 or rng.random() < 0.3:
        flat = array.ravel()
        shapes = [flat, flat[:0], flat[:1].reshape([1] * array.ndim if flat.size else 0), array.T, array[None]]
        lengths = [array[1:], array[..., :-1], np.concatenate([array, array])] if array.ndim else []
        return rng.choice([*shapes, *lengths, array.astype(rng.choice(["?", "i1", "u8", "f2", "f8"]))]).copy()
    array = array.copy()
    chosen = rng.choice([rng.randrange(array.size), rng.randrange(min(array.size, 4)), -1, slice(None)])
    values = [0, -1, 127, -128, 2**15 - 1, 2**31 - 1, 1e-38, np.nan, np.inf, float(array.max()) + 1, array.min()]
    array.flat[chosen] = np.array(rng.choice(values)).astype(array.dtype)
    return array
