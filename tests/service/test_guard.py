from pathlib import Path

import pytest

from facepin.errors import OptionError
from facepin.io.guard import Guard


@pytest.fixture
def photo(tmp_path):
    (tmp_path / "photo.jpg").write_text("mine")
    return tmp_path / "photo.jpg"


def test_an_input_is_never_replaced_by_any_of_its_names(photo):
    (link := photo.with_name("link.jpg")).symlink_to(photo)
    with Guard([None, "face68", photo], overwrite=True) as guard:
        for path in (photo, link):
            with pytest.raises(OptionError, match="would replace an input"):
                guard.claim(path, Path.exists)
    with Guard(overwrite=True) as guard:
        guard.claim(link)
        with pytest.raises(OptionError, match="would replace an input"):
            guard.protect([photo])


@pytest.mark.parametrize("folder", [False, True])
def test_only_own_or_empty_outputs_are_replaced_unasked(photo, folder):
    path = photo.parent if folder else photo
    with pytest.raises(OptionError, match="--overwrite"), Guard() as guard:
        guard.claim(path, folder=folder)
    with pytest.raises(OptionError, match="a folder"), Guard(overwrite=True) as guard:
        guard.claim(path, folder=not folder)
    for overwrite, is_own in ((True, None), (False, Path.exists)):
        with Guard(overwrite=overwrite) as guard:
            guard.claim(path, is_own, folder=folder)
    assert list(photo.parent.iterdir()) == [photo]


@pytest.mark.parametrize("folder", [False, True])
def test_an_output_has_one_writer_at_a_time(tmp_path, folder):
    path = tmp_path / "new/out"
    with Guard() as first, Guard(overwrite=True) as second:
        first.claim(path, folder=folder)
        with pytest.raises(OptionError, match="two outputs"):
            first.claim(path, folder=folder)
        with pytest.raises(OptionError, match="another run"):
            second.claim(path, folder=folder)
    with Guard() as third:
        third.claim(path, folder=folder)
