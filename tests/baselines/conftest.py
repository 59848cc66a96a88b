import numpy as np
import pytest

from qhar.data import synthetic


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """The name of a small untrained network, saved to a directory in timm's format."""
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    directory = tmp_path_factory.mktemp("backbone")
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = timm.create_model("test_resnet", pretrained_cfg_overlay={"input_size": (3, 32, 32)})
    timm.models._hub.save_for_hf(network, directory, safe_serialization=True)
    return f"local-dir:{directory}"


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    classes = synthetic.MOTION_CLASSES[:2]
    directory = tmp_path_factory.mktemp("videos")
    return synthetic.make_dataset(directory, classes=classes, people=3, seconds=0.8, skeletons=False)


@pytest.fixture(scope="session")
def make_labeled_clips(make_clip_features):
    """A factory of clips whose features and thumbnails encode the label at signal-to-noise ratio `snr`."""
    widths = {"gist": 384, "flow": 1176, "deep": 32}
    class_means = {name: np.random.default_rng(0).normal(size=(3, width)) for name, width in widths.items()}
    class_means["deep"][:, 16:] = class_means["deep"][:, :16]

    def make_clips(labels, seed, snr=1.0):
        rng, clips = np.random.default_rng(seed), []
        for label in labels:
            descriptors = {
                name: np.float16(snr * means[label] + rng.normal(size=(6, 1, means.shape[1])))
                for name, means in class_means.items()
            }
            thumbnails = rng.normal(60, 20, (6, 1, 64, 64, 3))
            thumbnails[..., 20 * label : 20 * label + 20, :, label] += 150 * snr
            clips.append(
                make_clip_features(thumbnails=thumbnails.clip(0, 255).astype(np.uint8), **descriptors)
            )
        return clips

    return make_clips
