"""A run's checkpoint: one NumPy archive of plain arrays, with a JSON description among them."""

import json
import os
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from suboz.compiler.channel import ADVISORS, EVICT
from suboz.errors import SubozError
from suboz.files import atomic_writer
from suboz.train.network import MASK, Array, Network

NAME, VERSION = "checkpoint.npz", 1
MAX_BYTES = 4 << 30
_MEMORY = "memory."


class Point(NamedTuple):
    """One row of a run's curve."""

    step: int
    seconds: float
    compiles: int
    measure: float  # of the held-out modules: linked bytes, or spill cost
    saving: float  # as a fraction of the plain build's measure


@dataclass
class Checkpoint:
    recipe: dict[str, Any]  # all that decides the result; a run goes on only with the same
    network: Network
    memory: dict[str, Array] = field(default_factory=dict)
    step: int = 0
    seconds: float = 0.0
    compiles: int = 0
    skipped: list[str] = field(default_factory=list)
    curve: list[Point] = field(default_factory=list)


def write_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    network = checkpoint.network
    description = {
        "version": VERSION,
        **{key: value for key, value in vars(checkpoint).items() if key not in ("network", "memory")},
        "advisor": network.advisor,
        "features": network.features,
        "layers": len(network.layers),
    }
    arrays: dict[str, Any] = {"shift": network.shift, "scale": network.scale}
    for index, (weights, biases) in enumerate(network.layers):
        arrays |= {f"weights{index}": weights, f"biases{index}": biases}
    arrays |= {_MEMORY + name: array for name, array in checkpoint.memory.items()}
    with atomic_writer(folder / NAME) as file:
        np.savez(file, description=np.frombuffer(json.dumps(description).encode(), np.uint8), **arrays)


def read_checkpoint(run: str | os.PathLike[str]) -> Checkpoint:
    """`run` is a run's folder, or its checkpoint."""
    path = Path(run) / NAME if os.path.isdir(run) else Path(run)
    if not path.is_file():
        raise SubozError(
            f"{os.fspath(run)} is not a training run: it has no {NAME}", fix="name a folder of `suboz train`"
        )
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it is over {MAX_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as archive:
            return _parse(dict(archive), path)
    except SubozError:
        raise
    except Exception as error:  # zipfile, NumPy and json each have several
        raise SubozError(
            f"{path} is damaged: {error!s:.200}", fix="restore it, or train again in a new folder"
        ) from error


def load_network(run: str | os.PathLike[str]) -> Network:
    """The latest network of a run."""
    return read_checkpoint(run).network


def _parse(arrays: dict[str, Array], path: Path) -> Checkpoint:
    fields = json.loads(arrays["description"].tobytes())
    if fields["version"] != VERSION:
        raise SubozError(
            f"{path} has format {fields['version']!r:.20}, and this suboz reads format {VERSION}",
            fix="upgrade suboz",
        )
    shift, scale = (arrays[name].astype(np.float32) for name in ("shift", "scale"))
    network = Network(fields["advisor"], tuple(map(str, fields["features"])), shift, scale, ()).with_layers(
        [(arrays[f"weights{index}"], arrays[f"biases{index}"]) for index in range(fields["layers"])]
    )
    if not _is_whole(network):
        raise ValueError("its network does not fit together")
    return Checkpoint(
        dict(fields["recipe"]),
        network,
        {name.removeprefix(_MEMORY): array for name, array in arrays.items() if name.startswith(_MEMORY)},
        int(fields["step"]),
        float(fields["seconds"]),
        int(fields["compiles"]),
        list(map(str, fields["skipped"])),
        [Point(int(a), float(b), int(c), float(d), float(e)) for a, b, c, d, e in fields["curve"]],
    )


def _is_whole(network: Network) -> bool:
    width = len(network.features)
    fits = network.shift.shape == network.scale.shape == (width,)
    for weights, biases in network.layers:
        fits &= weights.shape == (width, len(biases)) and biases.ndim == 1
        width = len(biases)
    has_mask = network.advisor != EVICT or MASK in network.features
    return fits and width == 1 and bool(network.layers) and network.advisor in ADVISORS and has_mask
