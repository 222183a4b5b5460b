"""Writes a bulk job's results as a folder of Parquet files, with a row for each image."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from facepin.batch.record import changed_settings
from facepin.batch.store import DRAFT, Folder
from facepin.errors import OptionError
from facepin.pipeline.result import FileResult, to_json

_SETTINGS = "_settings.json"  # Parquet readers ignore names that start with _ or a dot.
_ALIGNED, _FAILED = "aligned-", "failed-"
_VERSIONS = b"facepin.versions"
Versions = Mapping[str, str]
_SCALARS = {
    "number": pa.float32(),
    "integer": pa.int32(),
    "string": pa.string(),
    "boolean": pa.bool_(),
}


def row_schema(optional: Collection[str]) -> pa.Schema:
    """Derive the Arrow schema from `FileResult`, keeping only the named optional face fields."""
    document = TypeAdapter(FileResult).json_schema(mode="serialization")
    face = document["$defs"]["FaceResult"]
    wanted = {*face["required"], "detection_score", *optional}
    del document["$defs"]["Crop"]["properties"]["image"]
    face["properties"] = {key: kind for key, kind in face["properties"].items() if key in wanted}

    def arrow_type(schema: dict[str, Any]) -> pa.DataType:
        match schema:
            case {"$ref": reference}:
                return arrow_type(document["$defs"][reference.rpartition("/")[2]])
            case {"anyOf": [kind, *_]}:  # The second type is null, and Arrow fields are nullable.
                return arrow_type(kind)
            case {"properties": fields}:
                return pa.struct({key: arrow_type(kind) for key, kind in fields.items()})
            case {"additionalProperties": kind, "required": keys}:
                return pa.struct(dict.fromkeys(keys, arrow_type(kind)))
            case {"items": kind}:
                return pa.list_(arrow_type(kind))
        return _SCALARS[schema["type"]]

    return pa.schema(arrow_type(document))


@dataclass(frozen=True, slots=True)
class ResultFolder:
    """A folder of Parquet files. Each file's metadata records the version of each of its images.

    A version is a hash of an image's size, modification time and boxes.
    """

    folder: Folder

    def has_begun(self) -> bool:
        return self.folder.has(_SETTINGS)

    def resume(self, settings: Mapping[str, Any], versions: Versions) -> set[str]:
        """Return the images whose rows are up to date. Failed rows are deleted, to be retried."""
        names = self.folder.names()
        if _SETTINGS in names:
            earlier = orjson.loads(self.folder.read(_SETTINGS))
            if changed := changed_settings(earlier, settings):
                raise OptionError(
                    f"{self.folder.path} holds results with another {' and '.join(changed)}: "
                    "give --out a new folder"
                )
        elif any(not name.startswith(".") for name in names):
            raise OptionError(f"{self.folder.path} holds other files: give --out a new folder")
        else:
            self.folder.write(_SETTINGS, to_json(settings))
        for name in names:
            if name.startswith(_FAILED):
                self.folder.remove(name)
        return self.tidy(versions)

    def write(
        self, batch: str, results: Sequence[FileResult], versions: Versions, schema: pa.Schema
    ) -> None:
        """Write a batch's rows. The files are named after the batch, so a retry replaces them."""
        for prefix in (_FAILED, _ALIGNED):
            rows = [result for result in results if ("error" in result) == (prefix == _FAILED)]
            # Arrow cannot take the results' 2-D NumPy arrays, so JSON converts them to lists.
            array = pa.array(orjson.loads(to_json(rows)), pa.struct(schema))
            table = pa.Table.from_batches([pa.RecordBatch.from_struct_array(array)])
            self._write(f"{prefix}{batch}.parquet", table, versions)

    def tidy(self, versions: Versions) -> set[str]:
        """Remove drafts, and each row that a newer one replaces. Returns the images that are done.

        The old row of a changed image stays until its new one is there.
        """
        names = self.folder.names()
        held = {
            name: self._versions(name) for name in names if name.startswith((_ALIGNED, _FAILED))
        }
        newest: dict[str, str] = {}
        for name, its_versions in held.items():
            for image, version in its_versions.items():
                if version == versions.get(image):
                    newest.setdefault(image, name)
        for name, its_versions in held.items():
            kept = [newest.get(image, name) == name for image in its_versions]
            if not all(kept):
                table = pq.read_table(pa.BufferReader(self.folder.read(name)))
                self._write(name, table.filter(pa.array(kept)), its_versions)
        for name in names:
            if name.startswith(DRAFT):
                self.folder.remove(name)
        return set(newest)

    def count_attempt(self, name: str) -> int:
        """Record an attempt at `name`, and return their number since `forget_attempts`."""
        marks = b"x" + (self.folder.read(DRAFT + name) if self.folder.has(DRAFT + name) else b"")
        self.folder.write(DRAFT + name, marks)
        return len(marks)

    def forget_attempts(self, name: str) -> None:
        self.folder.remove(DRAFT + name)

    def _versions(self, name: str) -> Versions:
        schema = pq.read_schema(f"{self.folder.path}/{name}", filesystem=self.folder.store)
        if _VERSIONS not in (schema.metadata or {}):
            raise OptionError(
                f"another program has changed {self.folder.path}/{name}: move it away"
            )
        versions: Versions = orjson.loads(schema.metadata[_VERSIONS])
        return versions

    def _write(self, name: str, table: pa.Table, versions: Versions) -> None:
        if not len(table):
            self.folder.remove(name)
            return
        its_versions = {image: versions[image] for image in table["file"].to_pylist()}
        table = table.replace_schema_metadata({_VERSIONS: orjson.dumps(its_versions)})
        content = pa.BufferOutputStream()
        pq.write_table(table, content, compression="zstd", use_dictionary=["model"])
        self.folder.write(name, content.getvalue())
