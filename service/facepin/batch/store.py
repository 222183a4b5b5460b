"""Reads and writes files in a local folder or an object store, through PyArrow."""

import posixpath
import uuid
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
from pyarrow import fs

from facepin.errors import OptionError
from facepin.io.atomic import naming
from facepin.io.paths import absolute

DRAFT = ".draft-"


@dataclass(frozen=True, slots=True)
class Folder:
    store: fs.FileSystem
    path: str

    @classmethod
    def at(cls, place: str) -> Self:
        """Open a local path, or an address such as s3://bucket/photos."""
        try:
            store, path = fs.FileSystem.from_uri(place if "://" in place else absolute(place))
        except pa.ArrowException as error:
            # The message omits the address, because that may contain a secret key.
            raise OptionError(f"cannot open the {place.partition(':')[0]} address") from error
        return cls(store, path.rstrip("/"))

    def names(self) -> list[str]:
        listed = self.store.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return sorted(entry.base_name for entry in listed)

    def has(self, name: str) -> bool:
        return bool(self.store.get_file_info(f"{self.path}/{name}").is_file)

    def read(self, name: str) -> bytes:
        with self.store.open_input_file(f"{self.path}/{name}") as stream:
            return bytes(stream.read())

    def write(self, name: str, content: bytes | pa.Buffer) -> None:
        """Write a file atomically."""
        path = draft = f"{self.path}/{name}"
        if self.store.type_name not in ("s3", "gcs"):  # Uploads to these are already atomic.
            self.store.create_dir(posixpath.dirname(path))
            draft = f"{self.path}/{DRAFT}{uuid.uuid4().hex}"
        with naming(path), self.store.open_output_stream(draft, compression=None) as stream:
            stream.write(content)
        if draft != path:
            self.store.move(draft, path)

    def remove(self, name: str) -> bool:
        """Delete a file, and return whether it existed."""
        if found := self.has(name):
            self.store.delete_file(f"{self.path}/{name}")
        return found
