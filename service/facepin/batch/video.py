"""Tracks the faces in a video file, as `facepin track` does."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from facepin.batch.formats import ResultFormat
from facepin.batch.record import Entry, Record, digest, require_unchanged, stamp_of
from facepin.batch.result_file import draft_of, opened
from facepin.drawing import draw_faces
from facepin.errors import OptionError
from facepin.imaging.video import Video, VideoError, recording
from facepin.io.atomic import is_stream, publish, replacing
from facepin.io.guard import Guard
from facepin.pipeline.options import TrackOptions
from facepin.pipeline.pipeline import Pipeline
from facepin.pipeline.result import FrameResult
from facepin.tracking.tracker import FramePipeline, tracked_faces


def track_video(
    pipeline: Pipeline,
    options: TrackOptions,
    entry: Entry,
    video: Video,
    form: ResultFormat,
    out: Path | None,
    drawing: Path | None,
    guard: Guard,
    quiet: bool = False,
) -> tuple[int, int]:
    """Write the results to `out` or standard output, and return the numbers of frames and faces.

    `entry` describes the video and the settings, for the record. A truncated video raises
    `VideoError` after its last frame. The results up to there are saved, but do not replace
    existing files.
    """
    replaces = any(path and path.is_file() for path in (out, drawing))
    frames, count, seen, cut_short = FramePipeline(pipeline, options), 0, set(), None
    with ExitStack() as stack:
        if drawing:
            guard.claim(drawing)
            draw = stack.enter_context(recording(stack.enter_context(replacing(drawing)), video))
        stream = stack.enter_context(
            _recorded(out, form, entry, guard) if out and not is_stream(out) else opened(out, form)
        )
        # With disable=None, tqdm shows the progress bar only on a terminal.
        hidden = quiet or stream.isatty() or None
        shown = iter(tqdm(video, total=video.frame_count, unit=" frames", delay=1, disable=hidden))
        while True:
            try:
                time, pixels = next(shown)
            except StopIteration:
                break
            except VideoError as error:
                if replaces:
                    raise
                cut_short = error
                break
            located = frames.locate(frames.prepare(pixels, None if count else options.boxes))
            result: FrameResult = {"frame": count, "time": round(time, 4), **located.result}
            stream.write(form.lines(result))
            ids = [face["id"] for face in result["faces"]]
            if drawing:
                faces = tracked_faces(ids, located.fits)
                draw(time, draw_faces(pixels, faces, scheme=pipeline.default.card.scheme))
            count, entry.faces = count + 1, (entry.faces or 0) + len(ids)
            seen.update(ids)
    if cut_short:
        raise cut_short
    return count, len(seen)


@contextmanager
def _recorded(out: Path, form: ResultFormat, entry: Entry, guard: Guard) -> Iterator[TextIO]:
    """Open a draft that will replace `out`, unless that would lose results."""
    guard.claim(out, Path.exists)
    record, draft, stamp = Record(out), draft_of(out), stamp_of(out)
    same_video = [
        each for each in record.entries.get(entry.source, []) if each.stamp == entry.stamp
    ]
    text_hash = out.exists() and _file_digest(out)
    earlier = next((each for each in same_video if each.result == text_hash), None)
    guard.check(out, lambda _: earlier)
    guard.check(draft, lambda _: any(each.faces is None for each in same_video))
    if earlier and not guard.overwrite:
        earlier.require_fields(entry.settings, out)
    with record.appending() as add:
        add(entry)
    # Of two interrupted runs, the one that got further is kept.
    writing = draft.with_name(f".{draft.name}") if draft.exists() else draft
    try:
        with opened(writing, form) as stream:
            yield stream
        require_unchanged(out, stamp)
        if earlier and (entry.faces or 0) < (earlier.faces or 0) and not guard.overwrite:
            raise OptionError(f"this run finds fewer faces than {out} has: give --overwrite")
    except BaseException:
        least = len(form.header) if writing == draft else draft.stat().st_size
        if writing.exists() and writing.stat().st_size > least:
            writing.replace(draft)
        else:
            writing.unlink(missing_ok=True)
        raise
    entry.result = _file_digest(writing)
    publish(writing, out.resolve())
    record.keep_only([entry])
    draft.unlink(missing_ok=True)


def _file_digest(path: Path) -> str:
    with path.open("rb") as stream:
        return digest(hashlib.file_digest(stream, "sha256").digest())
