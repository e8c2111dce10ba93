import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import malca
from malca import Config, MaLCARegistrar
from malca.config import PRESETS
from malca.config.search import Attempt, SearchConfig
from malca.geometry.surface import Surface
from malca.nonrigid.graph import DeformationGraph
from malca.nonrigid.match_filter import Candidates
from malca.nonrigid.patches import cloud_patches
from malca.ops.neighbors import NeighborIndex

STORED = Path(__file__).parent / "stored"


def test_a_saved_registrar_gives_the_same_pose(registrar, room, room_result, tmp_path):
    registrar.save_pretrained(tmp_path / "new")
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == ["config.json", "model.safetensors"]
    np.testing.assert_array_equal(
        MaLCARegistrar.from_pretrained(tmp_path / "new").register(*room[:2]).transform, room_result.transform
    )


def test_format_1_opens_whole_and_computes_what_it_did():
    registrar, expected = (
        MaLCARegistrar.from_pretrained(STORED / "format-1"),
        load_file(STORED / "format-1/expected.safetensors"),
    )
    torch.testing.assert_close(
        registrar.state_dict(), load_file(STORED / "format-1/model.safetensors"), check_dtype=False
    )
    pyramid = registrar.network.backbone.build_pyramid(expected["points"])
    (encoding,) = registrar.network.encode([pyramid])
    torch.testing.assert_close(
        registrar.network.interact([encoding], [encoding])[0][0], expected["features"], atol=1e-3, rtol=1e-3
    )


def test_a_nonrigid_format_1_opens_whole_and_filters_as_it_did():
    folder = STORED / "format-1-nonrigid"
    registrar, expected = MaLCARegistrar.from_pretrained(folder), load_file(folder / "expected.safetensors")
    torch.testing.assert_close(registrar.state_dict(), load_file(folder / "model.safetensors"), check_dtype=False)
    candidates = Candidates(*(expected[name] for name in Candidates._fields))
    surface = Surface(NeighborIndex(candidates.source[:, :3]), candidates.source[:, 3:6])
    logits = registrar.match_filter(candidates, DeformationGraph(cloud_patches(surface)))
    torch.testing.assert_close(logits, expected["logits"], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", PRESETS)
def test_configs_survive_json(name):
    assert Config.from_dict(json.loads(json.dumps(asdict(PRESETS[name])))) == PRESETS[name]


def test_the_shipped_weights_are_the_preset_and_small(registrar):
    assert registrar.config == Config.preset("rigid")
    assert (Path(malca.__file__).parent / "model/weights/rigid/model.safetensors").stat().st_size < 5e6


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (
            "config.json",
            lambda data: data.replace(b'"format_version": 2', b'"format_version": 99'),
            "format version 99.*upgrade",
        ),
        ("config.json", lambda data: data.replace(b'"heads"', b'"haeds"'), "no setting haeds"),
        ("config.json", lambda data: b"{}", "no 'format_version'"),
        ("model.safetensors", lambda data: data[:1000], "cannot load the checkpoint"),
    ],
)
def test_damaged_checkpoints_name_the_cause(registrar, tmp_path, name, damage, message):
    registrar.save_pretrained(tmp_path)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        MaLCARegistrar.from_pretrained(tmp_path)


def test_a_preset_without_weights_says_so():
    with pytest.raises(FileNotFoundError, match="train it first"):
        MaLCARegistrar.from_pretrained("paper-rigid")


def test_a_verifier_reads_only_the_inputs_that_it_was_fitted_on(tmp_path):
    registrar = MaLCARegistrar()
    evidence = {name: torch.randn(5) for name in registrar.verifier.available}
    registrar.verifier.use_inputs(["inliers", "min_overlap"])
    registrar.save_pretrained(tmp_path)
    stored = MaLCARegistrar.from_pretrained(tmp_path).verifier
    torch.testing.assert_close(stored(evidence | {"max_overlap": torch.ones(5)}), registrar.verifier(evidence))
    settings = tmp_path / "config.json"
    settings.write_text(settings.read_text().replace("min_overlap", "from_the_future"))
    with pytest.raises(ValueError, match=r"from_the_future.*upgrade"):
        MaLCARegistrar.from_pretrained(tmp_path)


def test_changed_settings_are_stored_and_the_others_follow_the_release():
    attempts = (Attempt(1.0, "best", 0.5),)
    config = Config(pose_search=SearchConfig(attempts=attempts))
    stored = json.loads(json.dumps(config.to_dict()))
    assert list(stored["pose_search"]) == ["attempts"]
    assert Config.from_dict(stored) == config
