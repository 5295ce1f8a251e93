from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit

from cytomorph.cli import main
from cytomorph.errors import ModelError, TrainingDataError
from cytomorph.files.knee_models import load_knee_model
from cytomorph.files.volumes import write_volume
from cytomorph.jobs.knee.settings import KneeTrainSettings
from cytomorph.knee.choices import TrainingSizes
from cytomorph.knee.learned import node_network, perceptron, residual
from cytomorph.knee.learned.column_network import LAYER_SHAPES, N_INPUTS, Rings
from cytomorph.knee.learned.node_features import _eigenvalues
from cytomorph.knee.pipeline import segment_knee
from cytomorph.knee.schedule import Schedule
from cytomorph.knee.scoring import score_labels
from cytomorph.knee.stored.model import model_from_arrays, model_to_arrays
from cytomorph.surfaces.volume import Volume
from cytomorph.workspace.folder.knee_scans import LabelledFolders
from drawn_knees import drawn_knee, drawn_labels, relabelled

SMALL = TrainingSizes(
    vertices=1200,
    views=8,
    stumps=40,
    bone_columns=6000,
    naf_trees=4,
    naf_patches=3000,
    cartilage_columns=1000,
    forest_trees=8,
    network_steps=60,
    phantoms=2,
    column_steps=200,
)


def save_pair(folder, name, scan, labels, *, patella=False):
    """Save in nnU-Net's layout, with the tibial cartilage as label 5."""
    write_volume(scan, folder / f"imagesTr/{name}_0000.nii")
    write_volume(
        relabelled(labels, {4: 5, 5: 6, 6: 7} if patella else {4: 5, 5: 0, 6: 0}), folder / f"labelsTr/{name}.nii"
    )


def train(folder):
    options = [f"--scans={folder}/imagesTr", f"--labels={folder}/labelsTr", f"--model={folder}/model"]
    return main(["knee", "train", *options, "--label-values=5=4", "--quiet"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    for seed, left in ((1, False), (2, True), (3, False)):
        drawn = drawn_knee(seed, left=left)
        save_pair(folder, seed, drawn.scan, drawn.labels, patella=seed < 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(KneeTrainSettings, "sizes", SMALL)
        assert train(folder) == 0
    return load_knee_model(folder / "model")


@pytest.mark.parametrize("costs", [None, "forest", "network"])
def test_a_trained_model_segments_a_new_knee(model, costs):
    unseen = drawn_knee(0, left=True)
    knee = segment_knee(unseen.scan, model, costs=costs)
    assert (knee.findings.side, knee.findings.costs) == ("left", costs or "hierarchical")
    assert model.summary["left_knees"] == 1
    overlaps = [score.dice for score in score_labels(knee.labels(), unseen.labels).values()]
    assert (np.array(overlaps) > [0.95, 0.78, 0.95, 0.78, 0.9, 0.7]).all(), overlaps


def test_hierarchical_costs_add_those_of_the_column_network(model):
    scan = drawn_knee(0, left=True).scan
    both, forests = (segment_knee(scan, one).costs[1] for one in (model, replace(model, network=())))
    assert (both >= forests).all()
    assert (both > forests).mean() > 0.1


def test_label_maps_alone_train_a_model_even_without_a_patella(tmp_path, monkeypatch):
    for seed in (1, 2):
        write_volume(relabelled(drawn_labels(seed), {5: 0, 6: 0}), tmp_path / f"maps/{seed}.nii")
    monkeypatch.setattr(KneeTrainSettings, "sizes", SMALL)
    assert (
        main(["knee", "train", "--simulate", f"--labels={tmp_path}/maps", f"--model={tmp_path}/model", "--quiet"]) == 0
    )
    unseen = drawn_knee(0, left=True)
    knee = segment_knee(unseen.scan, load_knee_model(tmp_path / "model"))
    assert (knee.findings.costs, knee.graph.bones) == ("network", [1, 3])
    assert score_labels(knee.labels(), unseen.labels)[2].dice > 0.7


def test_every_array_of_a_model_is_checked(model):
    meta, arrays = model_to_arrays(model)
    for name in [
        name for name in arrays if name.startswith(("patella", "network")) and not name.split("/")[-2].isdigit()
    ] + ["femur/haar/boxes"]:
        with pytest.raises(ModelError, match="damaged"):
            model_from_arrays(meta, arrays | {name: arrays[name][None]})
    with pytest.raises(ModelError, match="Upgrade"):
        model_from_arrays(meta | {"version": 3}, arrays)


def test_labels_off_their_scan_are_refused(tmp_path, capsys):
    knee = drawn_knee(1, left=False)
    for name, values in (("flipped", knee.labels.values[::-1]), ("shifted", np.roll(knee.labels.values, 5, axis=2))):
        save_pair(tmp_path, name, knee.scan, Volume(values, knee.labels.affine))
    assert train(tmp_path) == 1
    complaints = " ".join(capsys.readouterr().err.split())
    assert "flipped: its labels do not lie on the scan" in complaints
    assert "shifted: its labels do not lie on the scan" in complaints
    assert not (tmp_path / "model").exists()


def test_a_scan_without_labels_is_named(tmp_path):
    for name in ("scans/a.nii", "scans/b.nii", "labels/a.nii"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(TrainingDataError, match=r"no label map in .* with the name of b\."):
        LabelledFolders(tmp_path / "scans", tmp_path / "labels")


def test_results_are_examples_with_the_scans_that_they_came_from(batch):
    examples = LabelledFolders(None, None, [batch[1] / "out"], include_unchecked=True)
    [image] = examples.list()
    assert (examples.read_scan(image).volume.values == drawn_knee(0, left=True).scan.values).all()
    assert set(np.unique(examples.read_labels(image).values)) == set(range(7))


def test_works_side_by_side_give_the_same_on_any_cores_and_fill_the_bar():
    def work(schedule):
        return schedule.each("Drawing", lambda _, random: random.random(), range(3))

    shares, works = [], dict.fromkeys("abc", work)
    alone = Schedule(1, 1, lambda _, share: shares.append(share)).together("Working", works)
    assert alone == Schedule(1, 4).together("Working", works)
    assert alone["a"] != alone["b"]
    assert (shares, shares[-1]) == (sorted(shares), 1)


def test_closed_form_eigenvalues_are_those_of_lapack():
    matrices = np.random.default_rng(0).normal(size=(200, 3, 3))
    matrices += matrices.transpose(0, 2, 1)
    assert_allclose(_eigenvalues(matrices.T).T, np.linalg.eigvalsh(matrices), atol=1e-6)


@pytest.mark.parametrize("kind", ["nodes", "columns", "plain"])
def test_a_network_s_gradients_are_its_finite_differences(kind):
    random = np.random.default_rng(0)
    if kind == "nodes":
        neighbours = node_network.Lattice.of(np.eye(6) + (random.random((6, 6)) < 0.5))
        shapes, inputs = node_network.layer_shapes(3, 2), random.normal(size=(6, 12, 3))
    else:
        neighbours = Rings(random.integers(9, size=(9, 2, 6)), n_probes=2, n_scans=3)
        shapes, inputs = LAYER_SHAPES, random.normal(size=(9, N_INPUTS))
    logits_of, backprop = (
        partial(residual.logits, neighbours=neighbours),
        partial(residual.backprop, inputs, neighbours),
    )
    if kind == "plain":
        shapes = [(N_INPUTS + 1, 8), (9, 5), (6, 1)]
        logits_of, backprop = perceptron.forward, partial(perceptron.backprop, inputs)
    layers = [random.normal(0, 0.05, shape) for shape in shapes]
    targets = random.random((*inputs.shape[:-1], shapes[-1][1]))

    def loss(changed):
        logits = logits_of(changed, inputs)
        return np.sum(np.logaddexp(0, logits) - targets * logits)

    for depth, gradient in enumerate(backprop(lambda logits: expit(logits) - targets, layers)):
        step = random.normal(0, 1e-8, gradient.shape)
        change = loss([*layers[:depth], layers[depth] + step, *layers[depth + 1 :]]) - loss(layers)
        assert change == pytest.approx(np.sum(gradient * step), rel=1e-3)


def test_few_scans_train_with_smaller_sizes_and_many_with_the_usual_ones():
    usual = TrainingSizes()
    assert usual.for_scans(7).network_steps == usual.network_steps / 2
    assert usual.for_scans(28) == usual.for_scans(500) == usual
    assert SMALL.for_scans(2) == SMALL


def test_a_lattice_reads_alike_from_dense_and_sparse_links():
    random = np.random.default_rng(0)
    links, state = np.eye(7) + (random.random((7, 7)) < 0.4), random.normal(size=(7, 12, 32))
    dense, thin = (node_network.Lattice.of(kind(links)).gather(3, state) for kind in (np.array, sparse.csr_array))
    assert_allclose(dense, thin)
    own, outer, inner, beside = np.split(dense, 4, axis=2)
    assert_allclose(own, state)
    assert_allclose(outer, np.pad(state[:, 8:], ((0, 0), (0, 8), (0, 0))))
    assert_allclose(inner, np.pad(state[:, :-8], ((0, 0), (8, 0), (0, 0))))
    assert_allclose(beside, np.tensordot(np.linalg.matrix_power(links / links.sum(axis=1, keepdims=True), 4), state, 1))
