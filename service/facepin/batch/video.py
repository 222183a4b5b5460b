"""Tracks the faces in a video file, as `facepin track` does."""

from contextlib import ExitStack
from pathlib import Path

from tqdm import tqdm

from facepin.batch.records import RecordFormat
from facepin.batch.result_file import written_whole
from facepin.drawing import draw_faces
from facepin.errors import OptionError
from facepin.imaging.video import Video, VideoError, recording
from facepin.io.atomic import exclusive, replacing
from facepin.pipeline.options import TrackOptions
from facepin.pipeline.pipeline import Pipeline
from facepin.pipeline.result import FrameResult
from facepin.tracking.tracker import FramePipeline, tracked_faces


def track_video(
    pipeline: Pipeline,
    options: TrackOptions,
    video: Video,
    records: RecordFormat,
    out: Path | None,
    drawing: Path | None,
    overwrite: bool = False,
    quiet: bool = False,
) -> tuple[int, int]:
    """Write `records` to `out` or standard output, and return the numbers of frames and faces.

    A truncated video raises `VideoError` after its last frame. The results up to there are saved,
    but do not replace existing files.
    """
    if drawing and drawing.exists() and not overwrite:
        raise OptionError(f"{drawing} exists already: give --overwrite to replace it")
    replaces = any(path and path.is_file() for path in (out, drawing))
    frames, count, seen, cut_short = FramePipeline(pipeline, options), 0, set(), None
    with ExitStack() as stack:
        if drawing:
            stack.enter_context(exclusive(drawing))
            record = stack.enter_context(recording(stack.enter_context(replacing(drawing)), video))
        stream = stack.enter_context(written_whole(out, records, overwrite))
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
            stream.write(records.lines(result))
            ids = [face["id"] for face in result["faces"]]
            if drawing:
                faces = tracked_faces(ids, located.fits)
                record(time, draw_faces(pixels, faces, scheme=pipeline.default.card.scheme))
            count += 1
            seen.update(ids)
    if cut_short:
        raise cut_short
    return count, len(seen)
