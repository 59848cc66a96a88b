import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.quantum_info import Pauli, Statevector

import qhar
from qhar.baselines.learners.frame_networks import QuantumConvolution
from qhar.errors import QharError
from qhar.features.backbones import Backbone, forward_with_bypasses, load_backbone


def test_quantum_convolution_matches_qiskit_on_a_patch():
    layer, image = QuantumConvolution(1, 1), torch.linspace(0, 1, 24).view(1, 1, 4, 6)
    circuit = QuantumCircuit(4)
    for qubit, pixel in enumerate(image[0, 0, 2:4, 4:6].flatten().tolist()):
        circuit.ry(np.pi * pixel, qubit)
        circuit.ry(layer.filters[0].weight[qubit].item(), qubit)
    circuit.cx(range(3), range(1, 4))
    expected = [Statevector(circuit).expectation_value(Pauli(p), [q]).real for p in "XZ" for q in range(4)]
    np.testing.assert_allclose(layer(image).detach()[0, :, 1, 2], expected, atol=1e-5)


def test_squeezenet_has_bypasses_around_fire_3_5_7_and_9():
    network = pytest.importorskip("torchvision").models.squeezenet1_0().eval()
    images = torch.rand(1, 3, 64, 64)
    *stem, f2, f3, f4, pool4, f5, f6, f7, f8, pool8, f9 = network.features
    x = f2(torch.nn.Sequential(*stem)(images))
    x = pool4(f4(x + f3(x)))
    x = f6(x + f5(x))
    x = pool8(f8(x + f7(x)))
    torch.testing.assert_close(forward_with_bypasses(network, images), (x + f9(x)).mean(dim=(2, 3)))


def test_nasnet_outputs_4032_features():
    name = qhar.Recognizer(method="qwsa-hdlar").method.backbone
    with torch.device("meta"):
        network = pytest.importorskip("timm").create_model(name.removeprefix("timm/"), num_classes=0)
    backbone = Backbone(network.eval(), lambda net, x: net(x), 331, (0.5,) * 3, (0.5,) * 3)
    assert backbone.extract_features(np.zeros((1, 224, 224, 3), np.uint8)).shape == (1, 4032)


def test_second_feature_map_is_of_a_mirrored_and_shifted_image(tiny_backbone):
    image = np.random.default_rng(0).integers(256, size=(128, 128, 3), dtype=np.uint8)
    augmented = np.pad(image[:-8, :7:-1], [(8, 0), (8, 0), (0, 0)], "edge")
    maps = load_backbone(tiny_backbone, maps=True)(np.stack([image, augmented])).reshape(2, 2, -1)
    np.testing.assert_allclose(maps[0, 1], maps[1, 0], atol=1e-5)
    assert not np.allclose(maps[0, 0], maps[0, 1], atol=1e-2)


def test_load_backbone_rejects_a_directory_without_weights(tmp_path):
    pytest.importorskip("timm")
    (tmp_path / "config.json").touch()
    with pytest.raises(QharError, match=r"no model\.safetensors"):
        load_backbone(f"local-dir:{tmp_path}")


def test_unfreeze_fine_tunes_the_last_layers_of_a_backbone_copy(videos, tiny_backbone, tmp_path):
    cached_network = load_backbone(tiny_backbone).network
    original_state = {name: tensor.clone() for name, tensor in cached_network.state_dict().items()}
    options = {"steps": 5, "trials": 0, "unfreeze": 2, "unfrozen_steps": 3}
    model = qhar.Recognizer(method="qwsa-hdlar", backbone=tiny_backbone, options=options, jobs=1).fit(videos)

    torch.testing.assert_close(dict(cached_network.state_dict()), original_state, rtol=0, atol=0)
    last_layer = [layer for layer in cached_network.modules() if isinstance(layer, torch.nn.Conv2d)][-1]
    assert (
        0
        < np.abs(model.method.learner_state["tail.1.weight"] - last_layer.weight.detach().numpy()).max()
        < 0.01
    )
    model.save(tmp_path / "model.qhar")
    loaded = qhar.load(tmp_path / "model.qhar", jobs=1)
    np.testing.assert_array_equal(loaded.predict_proba(videos), model.predict_proba(videos))


def test_squeezenet_weights_are_hash_checked_and_loaded_without_executing_code(monkeypatch):
    models, download_arguments = pytest.importorskip("torchvision.models"), {}

    def load_state_dict(url, **arguments):
        download_arguments.update(arguments)
        return models.squeezenet1_0().state_dict()

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", load_state_dict)
    backbone = load_backbone.__wrapped__(qhar.Recognizer(method="fhodl-ar").method.backbone)
    assert backbone(np.zeros((1, 64, 64, 3), np.uint8)).shape == (1, 512)
    assert (download_arguments["weights_only"], download_arguments["check_hash"]) == (True, True)
