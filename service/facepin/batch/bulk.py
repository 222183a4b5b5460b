"""Aligns the images of a folder or an object store with Ray Data, as `facepin bulk` does."""

import logging
import os
import pickle
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any
from unittest.mock import patch

import cv2
import pyarrow as pa
from pyarrow import fs

from facepin.batch.box_table import BoxTable, boxes_of
from facepin.batch.job import FileAligner, JobOptions, file_result
from facepin.batch.outputs import Destinations, crop_name, cut_crops, mirrored_stems
from facepin.batch.parquet import ResultFolder, row_schema
from facepin.batch.record import digest
from facepin.batch.store import Folder
from facepin.derived import require_ibug68
from facepin.derived.crops import Framing
from facepin.errors import FacepinError, OptionError, describe
from facepin.io.paths import find_images, is_image_path, printable
from facepin.pipeline.result import FileResult

_TASK_SCHEMA = pa.schema(
    dict.fromkeys(("file", "stem", "version"), pa.string())
    | {"boxes": pa.list_(pa.list_(pa.float64()))}
)
# After a batch has killed a worker, each of its images is tried at most this many more times.
_MAX_ATTEMPTS = 2


class WorkerKilledError(FacepinError):
    code = "worker-killed"


class JobStoppedError(FacepinError):
    code = "job-stopped"


class RayError(FacepinError):
    code = "ray-unavailable"


@contextmanager
def ray_session(address: str | None, cpus: int) -> Iterator[None]:
    """Join the cluster at `address`, or start Ray locally. Ray must not have been imported yet."""
    # Ray reads these variables when it is imported, and its child processes inherit them.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if not address:
        # Despite its name, this keeps Ray on loopback on every system. Otherwise Ray opens a
        # socket towards a public address to learn this machine's address, and listens there.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    # Even with the dashboard and usage reporting off, a local Ray's API server queries the metadata
    # addresses of three cloud providers. No option prevents that, and no job needs the server.
    with patch("ray._private.node.Node.start_api_server"):
        local = {"address": "local", "num_cpus": cpus, "include_dashboard": False}
        try:
            ray.init(**({"address": address} if address else local), logging_level="ERROR")
        except Exception as error:  # Ray raises a plain Exception when it times out.
            raise RayError(f"could not {'reach' if address else 'start'} Ray: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


class BulkJob:
    """Lists the images that still need aligning. Only `run` needs Ray.

    Args:
        source: The folder or address of the images.
        out: The folder or address for the Parquet files.
        job: The models and options.
        table, table_folder: The boxes by image name, and the folder of their CSV file.
        crops, framing: The folder or address for face crops, and how they are framed.
    """

    def __init__(
        self,
        source: str,
        out: str,
        job: JobOptions,
        table: BoxTable,
        table_folder: Path,
        crops: str | None = None,
        framing: Framing | None = None,
    ) -> None:
        images, self._results = Folder.at(source), ResultFolder(Folder.at(out))
        crop_folder, framing = Folder.at(crops) if crops else None, framing or Framing()
        loaded = FileAligner(job)
        if crop_folder:
            require_ibug68(loaded.aligner, "a crop")
            if not self._results.has_begun() and any(n[0] != "." for n in crop_folder.names()):
                raise OptionError(
                    f"{crop_folder.path} holds other files: give --crops a new folder"
                )
        root, files = Path("/", images.path), _list_images(images, crop_folder)
        paths = [root / name for name in files]
        boxes, self.unmatched = boxes_of(paths, table, table_folder)
        stems = mirrored_stems(paths, root) if crops else {}
        tasks: list[dict[str, Any]] = [
            {
                "file": name,
                "stem": stems.get(path),
                "boxes": boxes.get(path),
                "version": digest([info.size, info.mtime_ns, boxes.get(path), stems.get(path)]),
            }
            for path, (name, info) in zip(paths, files.items(), strict=True)
        ]
        self._versions = {task["file"]: task["version"] for task in tasks}
        settings = loaded.settings(crop_folder.path if crop_folder else None, framing)
        done = self._results.resume({"source": images.path, **settings}, self._versions)
        self.pending = [task for task in tasks if task["file"] not in done]
        self.skipped = len(tasks) - len(self.pending)
        self.worker = BulkWorker(job, images, self._results, crop_folder, framing)

    def run(self, workers: int | None, batch_size: int) -> Iterator[dict[str, int]]:
        """Align the pending images on Ray, and yield each batch's "images" and "failed" counts."""
        import ray.data

        ray.data.DataContext.get_current().enable_progress_bars = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        blocks = [
            pa.Table.from_pylist(self.pending[start : start + batch_size], _TASK_SCHEMA)
            for start in range(0, len(self.pending), batch_size)
        ]
        # Ray retries a task whenever its worker dies. `BulkWorker` gives up on the fatal image.
        reports = ray.data.from_arrow(blocks).map_batches(
            self.worker.align_batch,
            compute=ray.data.TaskPoolStrategy(size=workers),
            batch_size=None,
            batch_format="pyarrow",
            num_cpus=1,
        )
        for report in reports.iter_rows():
            if report["error"]:
                raise JobStoppedError(f"the job stopped: {report['error']}")
            yield report
        self.finish()

    def finish(self) -> None:
        """Remove the rows that this job has replaced."""
        self._results.tidy(self._versions)


class BulkWorker:
    """Aligns batches on Ray. It reads and writes files itself, so no pixels pass through Ray."""

    def __init__(
        self,
        job: JobOptions,
        images: Folder,
        results: ResultFolder,
        crops: Folder | None,
        framing: Framing,
    ) -> None:
        # These bytes are the key of the model cache. A cluster's processes outlive a job, so the
        # random id keeps a later job from reusing a model whose file has changed.
        self._job = pickle.dumps((job, uuid.uuid4()))
        self._schema = row_schema([*job.options.include, *["crop"] * bool(crops)])
        self._images, self._results, self._crops, self._framing = images, results, crops, framing

    def align_batch(self, batch: pa.Table) -> pa.Table:
        """Report the numbers of images and failures, or an error that must stop the whole job."""
        try:
            failed, error = self._align_all(batch.to_pylist()), ""
        except (FacepinError, OSError) as cause:  # If raised, Ray would print pages of traceback.
            failed, error = 0, printable(describe(cause))
        return pa.table({"images": [len(batch)], "failed": [failed], "error": [error]})

    def _align_all(self, tasks: list[dict[str, Any]]) -> int:
        aligner = _load_models(self._job)
        versions = {task["file"]: task["version"] for task in tasks}
        name = digest(versions)
        is_repeat = self._results.count_attempt(name) > 1
        align = self._align_counting_attempts if is_repeat else self._align
        results = [align(aligner, task) for task in tasks]
        self._results.write(name, results, versions, self._schema)
        self._results.forget_attempts(name)
        return sum("error" in result for result in results)

    def _align_counting_attempts(self, aligner: FileAligner, task: dict[str, Any]) -> FileResult:
        """Record each attempt in the output, so that the next worker knows which image is fatal."""
        name = digest(task["file"])
        if self._results.count_attempt(name) > _MAX_ATTEMPTS:
            error = WorkerKilledError("it kept killing its worker; does it need more memory?")
            return file_result(task["file"], error)
        result = self._align(aligner, task)
        self._results.forget_attempts(name)
        return result

    def _align(self, aligner: FileAligner, task: dict[str, Any]) -> FileResult:
        try:
            located = aligner.locate(self._images.read(task["file"]), task["boxes"])
            crops = dict(cut_crops(located, self._framing, task["stem"]) if self._crops else ())
            result = file_result(task["file"], located.result)
        except (FacepinError, OSError) as error:
            self._images.has(task["file"])  # This raises if the whole store is out of reach.
            crops, result = {}, file_result(task["file"], error)
        for name, content in crops.items():
            assert self._crops
            self._crops.write(name, content)
        stale = len(result.get("faces", ()))
        while self._crops and self._crops.remove(crop_name(task["stem"], stale)):
            stale += 1
        return result


@lru_cache(maxsize=1)
def _load_models(job: bytes) -> FileAligner:
    """Load a pickled job's models once in each worker process."""
    cv2.setNumThreads(1)
    return FileAligner(pickle.loads(job)[0])


def _list_images(folder: Folder, crops: Folder | None) -> dict[str, fs.FileInfo]:
    """List the images by their paths relative to `folder`, leaving out earlier runs' crops."""
    if isinstance(folder.store, fs.LocalFileSystem) and Path(folder.path).is_dir():
        found = find_images([Path(folder.path)])  # PyArrow would fail on a cycle of links.
        entries = folder.store.get_file_info([path.as_posix() for path in found])
    else:
        entries = folder.store.get_file_info(fs.FileSelector(folder.path, recursive=True))
    made = Destinations(crops=Path("/", crops.path) if crops else None)
    images = {
        str(name): entry
        for entry in sorted(entries, key=lambda entry: entry.path)
        if is_image_path(name := PurePosixPath(entry.path).relative_to(folder.path))
        if entry.type != fs.FileType.Directory and not made.has_made(Path("/", entry.path))
    }
    if not images:
        raise OptionError(f"no images in {folder.path}")
    return images
