import cv2
import numpy as np
import pytest
import safetensors.numpy

from facepin.derived import quality
from facepin.model.bundled import DEFAULT_MODEL, find_model
from facepin_trainer.bundled.quality.examples import make_examples
from sample_face import PHOTO


@pytest.mark.slow
def test_a_regressor_learns_the_faults_of_its_examples(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from facepin_trainer.bundled.quality.regressor import train_regressor

    portraits, crops, table = tmp_path / "portraits", tmp_path / "crops", tmp_path / "races.csv"
    for folder, photo in ((portraits, PHOTO[:240, 115:335]), (crops, PHOTO[60:196, 156:292])):
        folder.mkdir()
        for number in range(10):
            cv2.imwrite(folder / f"{number}.jpg", photo[..., ::-1])
    table.write_text("file,race\ntrain/1.jpg,White")
    examples, out = tmp_path / "examples.npy", tmp_path / "quality.safetensors"
    make_examples(find_model(DEFAULT_MODEL), portraits, portraits, crops, table, 10, examples)
    train_regressor(examples, 150, out)

    monkeypatch.setattr(quality, "_weights", lambda: safetensors.numpy.load_file(out))
    records = np.load(examples)
    blur, noise, brightness, glare = quality.estimate(records["features"].astype(np.float32)).T
    pairs = {"blur": np.exp(blur), "noise": np.exp(noise), "gain": np.exp(brightness)}
    for name, estimates in (pairs | {"glare": glare}).items():
        assert np.corrcoef(estimates, records[name])[0, 1] > 0.8, name
