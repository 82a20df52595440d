"""Fits and models in one file: a zip archive of a JSON manifest and the raw arrays that it refers to."""

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from ...data.archives import check_unpacked_size
from ..atomic import replacing
from .codec import Decoder, Encoder

FORMAT = 1
MAX_BYTES = 2_000_000_000
_MANIFEST = "jaxuop.json"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    json.JSONDecodeError,
    KeyError,
    TypeError,
    RecursionError,
)


def save(obj: Any, path: str | os.PathLike) -> None:
    """Store a fit, a model or any nesting of their parts. An older file survives if this fails.

    Args:
        obj: What to store. Your own classes and functions in it are stored by name, without their code.
        path: The file to write.
    """
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"The path is a {type(path).__name__}. Give it second, as in save(fit, 'fit.uop').")
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        encoder = Encoder(archive)
        content = encoder.encode(obj, "")
        manifest = {"format": FORMAT, "own": list(encoder.own), "content": content}
        archive.writestr(_MANIFEST, json.dumps(manifest))
        try:
            check_unpacked_size(archive, MAX_BYTES)
        except ValueError as error:
            raise ValueError(f"Cannot save {path}: {error}.") from None


def load(path: str | os.PathLike, own: Iterable[Callable] | Mapping[str, Callable] = ()) -> Any:
    """Read back what was saved. The file holds no code, and opening it runs none.

    Args:
        path: The stored file.
        own: Your own classes and functions that it uses. A mapping gives them by the names that the
            file asks for, which serves for a lambda or for something since renamed.

    Raises:
        ValueError: If the file is damaged, too large or from a newer format, or `own` lacks something.
    """
    own = [own] if callable(own) else own
    given = dict(own) if isinstance(own, Mapping) else {getattr(part, "__name__", ""): part for part in own}
    try:
        with zipfile.ZipFile(Path(path).expanduser()) as archive:
            check_unpacked_size(archive, MAX_BYTES)
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["format"] > FORMAT:
                raise ValueError(
                    f"it has format {manifest['format']}, newer than this release's {FORMAT}. Upgrade jaxuop"
                )
            if missing := [name for name in manifest["own"] if name not in given]:
                entries = ", ".join(f"{name!r}: ..." for name in missing)
                raise ValueError(
                    f"it uses your own {', '.join(missing)}, and a stored file holds no code. "
                    f"Hand that back with load(path, own={{{entries}}})"
                )
            return Decoder(archive, given).decode(manifest["content"])
    except _DAMAGE as error:
        raise ValueError(
            f"Cannot load {path}: it is truncated, damaged or not a jaxuop file ({error}). Save it again."
        ) from error
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {str(error).rstrip('.')}.") from error
