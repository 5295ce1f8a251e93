from collections import Counter

import numpy as np
import pytest

from cytomorph import load_model
from cytomorph.cli import main
from cytomorph.errors import TrainingDataError
from cytomorph.jobs.landmarks.settings import TrainSettings
from cytomorph.landmarks import tuning
from cytomorph.landmarks.parameters import format_choice, parse_choice, parse_grid

SMALL = ["--preset=fast", "--jobs=1", "--parameters=T=4 Np=400 D=2"]


@pytest.fixture
def run(leaves, capsys, tmp_path, monkeypatch):
    """Run a landmark command on the leaves, in an empty folder. Give its exit code and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(command, *options):
        place = [f"--images={leaves}/images", f"--landmarks={leaves}/points.csv"]
        return main(["landmarks", *command.split(), *place, *options]), "".join(capsys.readouterr())

    return run


class Trials(list):
    interrupt_at = None


@pytest.fixture
def trials(monkeypatch):
    """Lists the trials that really run."""
    seen, run_trial = Trials(), tuning.ParameterSearch.__call__

    def watched(study, trial):
        if len(seen) == seen.interrupt_at:
            raise KeyboardInterrupt
        seen.append(trial.key)
        return run_trial(study, trial)

    monkeypatch.setattr(tuning.ParameterSearch, "__call__", watched)
    return seen


def test_halving_finds_each_landmarks_best_with_few_costly_trials():
    efforts = Counter()

    def run(trials):
        efforts.update(trial.budget for trial in trials)
        return [np.array([abs(trial.choice["radius"] - 7 - 20 * trial.landmark), np.nan]) for trial in trials]

    winners = tuning.successive_halving([0, 1], [{"radius": radius} for radius in range(36)], run)
    assert [winner.choice for winner in winners] == [{"radius": 7}, {"radius": 27}]
    assert [efforts[budget] for budget in tuning.ROUNDS] == [72, 18, 6]


def test_the_usual_grid_is_the_papers_and_leaves_out_what_is_given():
    study = tuning.ParameterSearch("pixel-classifier", "balanced", {}, [], np.zeros((9, 1, 2)), 2000, [0, 1, 2] * 3, 0)
    assert set(study.usual_grid()) == {"radius", "max_radius", "descriptor"}
    assert len(study.candidates({"radius": [10, 50], "max_radius": [40, 80]})) == 3
    study.given = {"descriptor": "surf"}
    assert set(study.usual_grid()) == {"radius", "max_radius"}


def test_tuning_saves_the_best_and_resumes_to_the_same_model(run, trials, tmp_path):
    search = ["--grid=R=2,4,30 F=raw,sub", *SMALL]
    code, printed = run("tune --model whole", *search)
    n_trials, trials[:], trials.interrupt_at = len(trials), [], 10
    assert (code, n_trials) == (0, 3 * (6 + 3))
    assert [row.split()[0] for row in printed.splitlines()[:4]] == ["Landmark", "base", "<b>", "tip"]
    assert {parameters.radius for parameters in load_model("whole").parameters_} <= {2, 4}

    assert run("tune --model resumed", *search)[0] == 130
    trials.interrupt_at = None
    assert "Resuming" in run("tune --model resumed", *search)[1]
    assert len(trials) == len(set(trials)) == n_trials
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()


def test_a_sweep_is_plotted_and_reuses_only_trials_of_the_same_study(run, trials, tmp_path):
    sweep = "tune --report sweep.html --folds 2 --overwrite"
    code, printed = run(sweep, "--sweep=R=3,30", *SMALL)
    errors = [float(row.split()[1]) for row in printed.splitlines()[1:3]]
    page = (tmp_path / "sweep.html").read_text()
    assert code == 0 and errors[0] < errors[1]
    assert "data:image/png" in page and "&lt;b&gt;" in page
    assert run(sweep, "--sweep=R=3", *SMALL)[0] == 0 and len(trials) == 6
    assert run(sweep, "--sweep=R=3", "--seed=1", *SMALL)[0] == 0 and len(trials) == 9

    (tmp_path / "sweep.html.trials").write_text("spoilt")
    assert "Delete that file" in run(sweep, "--sweep=R=3", *SMALL)[1]


def test_a_rival_is_tuned_as_a_whole(run):
    code, printed = run("tune --method lc --model lc --grid max_offset=2,8 --trees 2 --offset-samples 500 --folds 2")
    assert code == 0 and printed.splitlines()[1].split()[:2] == ["All", "8"]
    assert [parameters.max_offset for parameters in load_model("lc").parameters_] == [8] * 3


def test_options_and_the_papers_symbols_reach_the_model(run):
    assert run("train --method pixel-regressor --model m --descriptor sub --max-radius 50", *SMALL)[0] == 0
    model = load_model("m")
    chosen = model.parameters_[0].model_dump(include={"descriptor", "max_radius", "trees", "rotations"})
    assert (model.method, *chosen.values()) == ("pixel-regressor", "sub", 50, 0, 4)


def test_compared_methods_get_the_same_folds_as_on_their_own(run, tmp_path):
    evaluate = "evaluate --folds 3 --method pixel-classifier"
    alone = run(evaluate, *SMALL)[1].splitlines()
    code, printed = run(f"{evaluate} --compare dmbl --report methods.html", *SMALL)
    heading, *rows = (row.split() for row in printed.splitlines()[:4])
    assert (code, heading) == (0, ["Landmark", "pixel-classifier", "dmbl"])
    assert [row[1] for row in rows] == [row.split()[2] for row in alone[2:5]]
    assert "data:image/png" in (tmp_path / "methods.html").read_text()


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("train --model m --radius 9", 2, "cascade has no parameter 'radius'"),
        ("train --model m --method lc --parameters F=raw", 2, "lc has no parameter 'descriptor'"),
        ("train --model m --method pixel-classifier --parameters R=9,5", 2, "several values"),
        ("train --model m --method pixel-classifier --radius 9 --max-radius 9", 2, "must exceed radius"),
        ("tune --model m --grid trees=0,5", 2, "trees cannot be '0'"),
        ("tune --model m --grid T=5,9 --trees 4", 2, "both fixed and searched"),
        ("tune --model m --grid radius", 2, "as in trees=20"),
        ("tune --sweep T=5,9", 2, "a report"),
        ("tune --model m --folds 10", 1, "10 folds need as many"),
        ("tune --model m --grid R=50,60 --max-radius 40", 1, "nothing to try"),
        ("evaluate --folds 2 --compare asm", 2, "no method 'asm'"),
    ],
)
def test_mistakes_are_named(run, command, code, message):
    outcome = run(command)
    assert outcome[0] == code and message in outcome[1]


def test_parameters_are_read_as_people_write_them():
    grid = parse_grid("pixel-classifier", "R = 9, 15.5, 9; max-radius=300,F=RAW gaussian-sub")
    assert grid == {"radius": [9, 15.5], "max_radius": [300], "descriptor": ["raw", "gaussian-sub"]}
    choice = {"radius": 15.0, "negatives": 0.25, "descriptor": "haar"}
    assert parse_choice("pixel-regressor", format_choice(choice)) == choice


def test_labels_are_checked_before_any_trial(run, trials, monkeypatch):
    def refuse(*_):
        raise TrainingDataError("upside down")

    monkeypatch.setattr("cytomorph.jobs.landmarks.training_set.label_findings", refuse)
    assert run("tune --model m --grid R=3", *SMALL) == (1, "Error: upside down\n") and not trials
    assert run("tune --model m --grid R=3 --trust-labels", *SMALL)[0] == 0


def test_only_tune_lists_the_published_methods_options(capsys):
    for command, is_listed in (("train", False), ("evaluate", False), ("tune", True)):
        assert main(["landmarks", command, "--help"]) == 0
        assert ("--max-radius" in capsys.readouterr().out) == is_listed


def test_a_program_gives_parameters_by_name():
    assert TrainSettings(model="m", method="lc", parameters={"trees": 3}).parameters == {"trees": 3}
    with pytest.raises(ValueError, match="lc has no parameter 'radius'"):
        TrainSettings(model="m", method="lc", parameters={"radius": 3})
