import shutil
import struct
import subprocess
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from facepin.imaging.header import IS_OPENCV_4_10
from facepin.imaging.video import Video, VideoError, recording
from full_disk import room_for
from sample_images import difference, portrait

PICTURE = np.array(portrait(96, 128))
TIMES = np.arange(50) / 25
UNITY = struct.pack(">9i", 2**16, 0, 0, 0, 2**16, 0, 0, 0, 2**30)
needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg makes the input")
missed_by_opencv_4_10 = pytest.mark.xfail(IS_OPENCV_4_10, strict=True, reason="needs OpenCV 4.11")
refused_by_opencv_4_10 = pytest.mark.xfail(
    IS_OPENCV_4_10, raises=VideoError, strict=True, reason="needs OpenCV 4.11"
)


def record(path, times=TIMES):
    with recording(path, SimpleNamespace(width=96, height=128, rate=25)) as append:
        for index, time in enumerate(times):
            append(time, np.roll(PICTURE, 3 * index, axis=1))
    return path


def ffmpeg(folder, options, name):
    source = record(folder / "source.mp4")
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", source, *options.split(), folder / name], check=True
    )
    return folder / name


def test_a_path_may_be_a_string(tmp_path):
    assert len(list(Video(str(record(tmp_path / "clip.mp4"))))) == len(TIMES)


@pytest.mark.parametrize("sideways", [False, True])
@pytest.mark.parametrize("across", [1, -1])
@pytest.mark.parametrize("down", [1, -1])
def test_all_eight_display_matrices_are_followed(tmp_path, sideways, across, down):
    path = record(tmp_path / "clip.mp4", [0, 0.04])
    a, b, c, d = np.multiply((0, down, across, 0) if sideways else (across, 0, 0, down), 2**16)
    before, _, after = path.read_bytes().rpartition(UNITY)
    path.write_bytes(before + struct.pack(">9i", a, b, 0, c, d, 0, 0, 0, 2**30) + after)
    expected = (PICTURE.swapaxes(0, 1) if sideways else PICTURE)[::down, ::across]
    video = Video(path)
    assert (video.height, video.width) == expected.shape[:2]
    assert difference(next(iter(video))[1], expected) < 8


@needs_ffmpeg
def test_matroska_mirrors_by_the_yaw_of_its_projection(tmp_path):
    # An element of the same length takes the place of the track's title.
    pose = bytes.fromhex("e092 b08160 ba820080 767088 76734004 43340000")
    title = "x" * (len(pose) - 3)
    path = ffmpeg(tmp_path, f"-c copy -write_crc32 0 -metadata:s:v title={title}", "a.mkv")
    path.write_bytes(path.read_bytes().replace(b"\x53\x6e\x91" + title.encode(), pose))
    assert difference(next(iter(Video(path)))[1], PICTURE[:, ::-1]) < 8


@needs_ffmpeg
def test_oblong_pixels_are_made_square(tmp_path):
    path = ffmpeg(tmp_path, "-vf scale=48:128,setsar=2 -c:v mpeg4 -q:v 2", "narrow.mp4")
    assert difference(next(iter(Video(path)))[1], PICTURE) < 10


@needs_ffmpeg
@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("-c copy -movflags faststart", "a.mp4"),
        pytest.param("-c copy -movflags frag_keyframe", "a.mp4", marks=refused_by_opencv_4_10),
        ("-c copy -movflags frag_keyframe+empty_moov", "a.mp4"),
        ("-c copy", "a.mkv"),
        ("-c copy -live 1", "a.mkv"),
        ("-c copy", "a.avi"),
        ("-c:v mpeg2video", "a.ts"),
        ("-c:v mpeg2video", "a.m2ts"),
        ("-c:v mpeg1video", "a.mpg"),
        ("-f lavfi -i sine=d=1 -c:v mpeg1video -f vcd", "a.mpg"),
        ("-c:v mpeg2video", "a.vob"),
        ("-c:v flv", "a.flv"),
        ("-c:v flv -flvflags no_duration_filesize", "a.flv"),
        ("-c:v wmv2", "a.wmv"),
        ("-c:v libtheora", "a.ogv"),
    ],
)
def test_a_file_that_is_cut_short_raises_after_its_frames(tmp_path, options, name):
    path = ffmpeg(tmp_path, options, name)
    assert [time for time, _ in Video(path)] == pytest.approx(TIMES)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 19 // 20 | 1])
    frames = []
    with pytest.raises(VideoError, match="truncated"):
        frames.extend(Video(path))
    assert 25 < len(frames) <= 50


@needs_ffmpeg
@pytest.mark.parametrize(("name", "part"), [("a.ogv", b"OggS"), ("a.flv", b"\x09\0")])
def test_a_cut_exactly_between_two_parts_is_noticed(tmp_path, name, part):
    path = ffmpeg(tmp_path, "", name)
    data = path.read_bytes()
    end = len(data)
    while end > len(data) * 0.9 or not data.startswith(part, end):
        is_flv = name == "a.flv"  # Each of its tags ends in its own length.
        end = end - 4 - int.from_bytes(data[end - 4 : end]) if is_flv else data.rindex(part, 0, end)
    path.write_bytes(data[:end])
    with pytest.raises(VideoError, match="truncated"):
        list(Video(path))


def transport_packets(data):
    """The offsets of the video's packets, each with whether it starts a frame."""
    starts = range(0, len(data), 188)
    return [(at, data[at + 1] == 0x41) for at in starts if data[at + 1] & 31 == 1 > data[at + 2]]


@needs_ffmpeg
@pytest.mark.parametrize(
    "codec", ["mpeg2video -q:v 1", pytest.param("libx264 -crf 5", marks=missed_by_opencv_4_10)]
)
def test_a_transport_stream_that_is_cut_between_two_packets_of_a_frame(tmp_path, codec):
    path = ffmpeg(tmp_path, f"-threads 1 -c:v {codec}", "a.ts")
    data = path.read_bytes()
    pairs = pairwise(transport_packets(data[: len(data) // 188 // 2 * 188]))
    cut = [later for (_, starts), (later, is_new) in pairs if starts and not is_new][-1]
    path.write_bytes(data[:cut])
    with pytest.raises(VideoError, match="truncated"):
        list(Video(path))

    # In a whole file, the last frame may happen to fill its last packet.
    last = transport_packets(data)[-1][0]
    content = data[last + 5 + data[last + 4] : last + 188].ljust(184, b"\0")
    path.write_bytes(data[: last + 3] + bytes([data[last + 3] & ~0x20]) + content)
    assert len(list(Video(path))) == 50


@needs_ffmpeg
def test_a_download_whose_end_never_came_is_damaged(tmp_path):
    path = ffmpeg(tmp_path, "-c copy -movflags faststart", "a.mp4")
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    with pytest.raises(VideoError, match=r"damaged: only \d+ of its 50"):
        list(Video(path))


@needs_ffmpeg
def test_ogg_frames_that_repeat_the_last_are_no_damage(tmp_path):
    held = "-vf tpad=start=30:stop=30:start_mode=clone:stop_mode=clone -q:v 10 -g 200"
    times = [time for time, _ in Video(ffmpeg(tmp_path, held, "a.ogv"))]
    assert set(np.round(TIMES[1:] + 30 / 25, 2)) <= set(np.round(times, 2))


@needs_ffmpeg
def test_sound_that_outlasts_the_picture_is_no_truncation(tmp_path):
    video = Video(ffmpeg(tmp_path, "-f lavfi -i sine=d=5 -c:v copy -c:a mp2", "a.mkv"))
    assert len(list(video)) == video.frame_count == 50


def test_a_trimmed_file_with_a_cameras_trailer_is_whole(tmp_path):
    path = record(tmp_path / "clip.mp4")
    two_seconds, one = struct.pack(">I", 2000), struct.pack(">I", 1000)
    frames, moov, header = path.read_bytes().rpartition(b"moov")
    path.write_bytes(frames + moov + header.replace(two_seconds, one) + b"made by a phone")
    video = Video(path)
    assert len(list(video)) == video.frame_count == 25


@needs_ffmpeg
@pytest.mark.parametrize("times", ["N*33+mod(N*N,7)", "N*20+gt(N,30)*700", "N*N+N*10"])
def test_uneven_frames_keep_their_times_in_a_copy(tmp_path, times):
    stamps = f"-vf settb=1/1000,setpts='{times}' -enc_time_base 1/1000 -r 1000 -vsync vfr"
    video = Video(ffmpeg(tmp_path, f"{stamps} -c:v mjpeg", "uneven.mkv"))
    frames = list(video)
    with recording(tmp_path / "copy.mp4", video) as append:
        for index, (time, pixels) in enumerate(frames):
            append(time, np.full_like(pixels, 255 * (index % 2)))
    copy = np.array([(time, pixels.mean() > 128) for time, pixels in Video(tmp_path / "copy.mp4")])
    changes = copy[np.diff(copy[:, 1], prepend=1) != 0, 0]
    assert 20 < video.rate < 90
    assert changes == pytest.approx([time for time, _ in frames], abs=1.01 / video.rate)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
@pytest.mark.parametrize("share", [0, 0.5, 0.99])
def test_a_full_disk_is_an_error(tmp_path, suffix, share):
    path = record(tmp_path / f"clip{suffix}")
    with room_for(int(path.stat().st_size * share)), pytest.raises(VideoError, match="disk full"):
        record(path)
