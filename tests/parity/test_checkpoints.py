"""Weights go to and from PyTorch as safetensors files."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim

torch = pytest.importorskip("torch")
files = pytest.importorskip("safetensors.torch")
IMAGES = np.random.default_rng(0).normal(size=(4, 1, 6, 6)).astype(np.float32)


def cnn(nn):
    convolve = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*convolve, nn.Flatten(), nn.Linear(8, 3))


def assert_same_predictions(ours, theirs):
    expected = theirs.eval()(torch.tensor(IMAGES)).detach().numpy()
    np.testing.assert_allclose(ours.eval()(IMAGES).data, expected, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
def test_we_load_what_pytorch_wrote(tmp_path, dtype):
    ours, theirs = cnn(nn), cnn(torch.nn)
    theirs(torch.tensor(IMAGES))
    files.save_file(theirs.to(dtype).state_dict(), tmp_path / "weights")
    mg.load(tmp_path / "weights", model=ours)
    assert_same_predictions(ours, theirs.float())
    assert ours[1].num_batches_tracked.data == 1


def test_pytorch_loads_what_we_wrote(tmp_path):
    ours, theirs = cnn(nn), cnn(torch.nn)
    ours(IMAGES)
    mg.save(tmp_path / "weights", model=ours)
    theirs.load_state_dict(files.load_file(tmp_path / "weights"))
    assert_same_predictions(ours, theirs)
    assert theirs[1].num_batches_tracked == 1


def test_pytorch_takes_the_weights_from_a_whole_checkpoint(tmp_path):
    ours, theirs = cnn(nn), cnn(torch.nn)
    optimizer = optim.Adam(ours.parameters())
    ours(IMAGES).sum().backward()
    optimizer.step()
    mg.save(tmp_path / "run", model=ours, optimizer=optimizer)
    assert not theirs.load_state_dict(files.load_file(tmp_path / "run"), strict=False).missing_keys
    assert_same_predictions(ours, theirs)


def test_tied_weights_that_pytorch_wrote_once(tmp_path):
    ours, theirs = (n.Sequential(n.Embedding(5, 3), n.Linear(3, 5)) for n in (nn, torch.nn))
    for model in (ours, theirs):
        model[1].weight = model[0].weight
    files.save_model(theirs, tmp_path / "tied")
    mg.load(tmp_path / "tied", model=ours)
    np.testing.assert_array_equal(ours[1].weight.data, theirs[1].weight.detach().numpy())


def test_files_that_we_cannot_read_name_the_remedy(tmp_path):
    torch.save(cnn(torch.nn).state_dict(), tmp_path / "pickled.pt")
    with pytest.raises(ValueError, match=r"pickled\.pt.*safetensors\.torch\.save_file"):
        mg.load(tmp_path / "pickled.pt", model=cnn(nn))
    files.save_file(cnn(torch.nn).bfloat16().state_dict(), tmp_path / "brain")
    with pytest.raises(ValueError, match="brain.*BF16.*float32"):
        mg.load(tmp_path / "brain", model=cnn(nn))
