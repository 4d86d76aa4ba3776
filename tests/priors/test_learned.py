"""Each loader, on its model's real class with random weights. `make test-priors` installs them."""

import copy
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from amodal_recon.api import InputError, SceneSettings, VideoSettings
from amodal_recon.priors import point_maps, raft, tapir, vace
from amodal_recon.priors.checkpoints import Shelf
from amodal_recon.priors.choice import load_priors, load_video_priors
from amodal_recon.priors.lama import FILE, Lama
from amodal_recon.recordings.photos import Photo
from amodal_recon.scenes.keyframes import frame_view
from filming import walk


@pytest.fixture(scope="module")
def views():
    return [frame_view(frame, 10**6) for frame, _ in walk(3)[1]]


def folder_for(tmp_path, prior):
    (folder := tmp_path / prior.REPOSITORY.partition("/")[2]).mkdir()
    return folder


def test_auto_falls_back_and_learned_says_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "mapanything", None)
    names = (
        load_priors(SceneSettings(), False).names | load_video_priors(VideoSettings(), False).names
    )
    assert all(name.startswith("classical") for name in names.values())
    with pytest.raises(InputError, match="MapAnything needs mapanything: pip install"):
        load_priors(SceneSettings(priors="LEARNED"), False)
    (folder_for(tmp_path, Lama) / FILE).write_text("spoilt")
    with pytest.raises(InputError, match="Cannot load the model"):
        load_priors(SceneSettings(weights=tmp_path), True)


def test_lama_with_a_stand_in_graph(tmp_path, views):
    onnx = pytest.importorskip("onnx")
    graph = """<ir_version: 8, opset_import: ["": 17]>
    lama (float[1,3,512,512] image, float[1,1,512,512] mask) => (float[1,3,512,512] output)
    <float[1,3,1,1] gain = {255, 0, 0}> {
        masked = Mul(image, mask)
        output = Mul(masked, gain)
    }"""
    onnx.save(onnx.parser.parse_model(graph), folder_for(tmp_path, Lama) / FILE)
    rgb, depth = views[0].rgb, np.ones(views[0].depth.shape)
    depth[20:60, 30:90] = np.nan
    filled = Lama(Shelf(tmp_path, False))(rgb, depth)
    assert np.array_equal(filled[depth == 1], rgb[depth == 1])
    assert np.abs(filled - rgb * (0, 0, 1))[25:55, 35:85].mean() < 1  # its first plane is blue


def test_depth_anything(tmp_path, views):
    library = pytest.importorskip("transformers")
    backbone = library.Dinov2Config(
        hidden_size=32, num_hidden_layers=4, num_attention_heads=2, out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )  # fmt: skip
    sizes = {"reassemble_hidden_size": 32, "neck_hidden_sizes": [8, 8, 16, 16]}
    config = library.DepthAnythingConfig(backbone_config=backbone, initializer_range=0.1, **sizes)
    torch.manual_seed(0)
    model = library.DepthAnythingForDepthEstimation(config).eval()
    model.save_pretrained(tmp_path / "Depth-Anything-V2-Small-hf")
    priors = load_priors(SceneSettings(weights=tmp_path), True)
    imagenet = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    processor = library.DPTImageProcessorPil(
        size={"height": 518, "width": 686}, ensure_multiple_of=14, **imagenet
    )
    theirs = model(**processor(views[0].rgb, return_tensors="pt")).predicted_depth[0].detach()
    ours = priors.relative_depth(views[0])
    assert np.corrcoef(ours.ravel(), cv2.resize(theirs.numpy(), (128, 96)).ravel())[0, 1] > 0.95
    assert priors.names["depth"].startswith("learned")


def predictions_of(prior, views, monkeypatch):
    """Random weights fit no camera; the alignment has its own test."""
    monkeypatch.setattr(point_maps, "cameras_and_depths", lambda _, predictions: predictions)
    rgbs = views[0].rgb, views[1].rgb, views[2].rgb[:, :72]
    found = prior([Photo("", rgb, rgb.shape[1::-1]) for rgb in rgbs], 2, lambda *_: None)
    assert {next(iter(each)) for each in found} == {0, 1, 2}
    for i, (points, weights) in (item for each in found for item in each.items()):
        assert points.shape == (*weights.shape, 3) and np.isfinite(points).all()
        assert np.divide(*weights.shape) == pytest.approx(np.divide(*rgbs[i].shape[:2]), rel=0.1)
    return found


def test_dust3r(tmp_path, views, monkeypatch):
    module = pytest.importorskip("dust3r.model")
    module.AsymmetricCroCo3DStereo(
        img_size=(512, 512), pos_embed="RoPE100", enc_embed_dim=32, enc_depth=1, enc_num_heads=2,
        dec_embed_dim=32, dec_depth=1, dec_num_heads=2, landscape_only=False,
    ).save_pretrained(folder_for(tmp_path, point_maps.Dust3r))  # fmt: skip
    assert len(predictions_of(point_maps.Dust3r(Shelf(tmp_path, False)), views, monkeypatch)) == 6


def test_mapanything(tmp_path, views, monkeypatch):
    """With a patch embedding for its encoder, which would come from torch.hub."""
    models, hydra = map(pytest.importorskip, ("mapanything.models", "hydra"))
    configs = Path(models.__file__).parents[2] / "configs"
    if not configs.is_dir():
        pytest.skip("needs a checkout of MapAnything, for its configs")
    models.OmegaConf.register_new_resolver("special_float", float, replace=True)
    with hydra.initialize_config_dir(str(configs), version_base=None):
        whole = hydra.compose("model/mapanything")
    config = models.OmegaConf.to_container(whole.model.model_config, resolve=True)
    encoder = {"name": "tiny", "data_norm_type": "dinov2", "enc_embed_dim": 32}
    config["encoder_config"] = encoder | {"encoder_str": "patch_embedder", "uses_torch_hub": False}
    config["use_register_tokens_from_encoder"] = False
    sharing = {"depth": 3, "indices": [0, 1], "dim": 32, "num_heads": 2}
    config["info_sharing_config"]["module_args"] |= sharing
    config["pred_head_config"]["feature_head"]["feature_dim"] = 16
    folder = folder_for(tmp_path, point_maps.MapAnything)
    models.MapAnything(**copy.deepcopy(config)).save_pretrained(folder, config=config)
    monkeypatch.setattr(point_maps.MapAnything, "LONG_SIDE", 224)
    prior = point_maps.MapAnything(Shelf(tmp_path, False))
    assert [len(each) for each in predictions_of(prior, views, monkeypatch)] == [3, 1, 1, 1]


def test_raft(tmp_path, views):
    try:
        module = pytest.importorskip("torchvision.models.optical_flow")
    except RuntimeError:
        pytest.skip("this torchvision was built for another torch")
    assert module.Raft_Large_Weights.C_T_SKHT_V2.url.endswith(raft.FILE)
    model, (a, b) = module.raft_large().eval(), (cv2.resize(v.rgb, (160, 128)) for v in views[:2])
    torch.save(model.state_dict(), folder_for(tmp_path, raft.Raft) / raft.FILE)
    prior = raft.Raft(Shelf(tmp_path, False))
    transform = module.Raft_Large_Weights.DEFAULT.transforms()
    theirs = model(*transform(*(torch.tensor(each).permute(2, 0, 1)[None] for each in (a, b))))[-1]
    assert np.allclose(prior(a, b), theirs[0].detach().permute(1, 2, 0), atol=0.01)
    assert prior(views[0].rgb, views[1].rgb).shape == (96, 128, 2)


def test_bootstapir(tmp_path, views, monkeypatch):
    model = pytest.importorskip("tapnet.torch.tapir_model").TAPIR(pyramid_level=1)
    for value in model.torch_pips_mixer.linear_1.parameters():
        value.data.zero_()  # so that a track stays where the cost volume puts it
    torch.save(model.state_dict(), folder_for(tmp_path, tapir.Tapir) / tapir.FILE)
    monkeypatch.setattr(tapir.Tapir, "SIDE", 256)
    prior, asked = tapir.Tapir(Shelf(tmp_path, False)), []
    prior._model.register_forward_hook(lambda _, given, found: asked.append(found["tracks"]))
    pixels, visible = prior([view.rgb for view in views])(
        range(1, 3), np.array([[2, 100, 20]]), True
    )
    assert pixels.shape == (2, 1, 2) and visible[1, 0]
    assert np.allclose(asked[0][0, 0, 1], (100.5 * 2, 20.5 * 256 / 96), atol=0.01)


def test_wan_vace(tmp_path, views, monkeypatch):
    diffusers, transformers = map(pytest.importorskip, ("diffusers", "transformers"))
    text = transformers.UMT5Config(
        vocab_size=200, d_model=32, d_kv=8, d_ff=32, num_layers=1, num_heads=2
    )
    diffusers.WanVACEPipeline(
        tokenizer=transformers.T5Tokenizer(),
        text_encoder=transformers.UMT5EncoderModel(text),
        vae=diffusers.AutoencoderKLWan(base_dim=3, z_dim=16, num_res_blocks=1),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(),
        transformer=diffusers.WanVACETransformer3DModel(
            num_attention_heads=2, attention_head_dim=12, text_dim=32, ffn_dim=32, num_layers=2,
            vace_layers=[0],
        ),
    ).save_pretrained(folder_for(tmp_path, vace.Vace))  # fmt: skip
    monkeypatch.setattr(vace.Vace, "PIXELS", 64 * 48)
    monkeypatch.setattr(vace.Vace, "STEPS", 2)
    for view, rgb in zip(views, vace.Vace(Shelf(tmp_path))(views), strict=True):
        holes = np.isnan(view.depth)
        assert np.array_equal(rgb[~holes], view.rgb[~holes]) and np.any(
            rgb[holes] != view.rgb[holes]
        )
