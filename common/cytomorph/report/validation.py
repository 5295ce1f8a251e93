"""The validation in words: a paragraph for a paper's methods, with the figures filled in."""

from cytomorph.files.names import counted
from cytomorph.landmarks.scoring import Scores
from cytomorph.shapes.validation import PERMUTATIONS, GroupComparison, Validation

_SIGNIFICANT = 0.05


def p_text(p_value: float) -> str:
    """Write a P value, with its sign."""
    return "P < 0.001" if p_value < 0.001 else f"P = {p_value:.3f}"


def methods_paragraph(procedure: str, scores: Scores, validation: Validation | None, *, has_curves: bool) -> str:
    """Word an evaluation. `procedure` says how the predictions were made."""
    overall = scores.overall
    share = "" if overall.share is None else f", or {overall.share:.2%} of specimen length"
    across = " Semilandmarks were measured across their curve." if has_curves else ""
    sentences = [
        procedure,
        f"Predicted points lay a mean of {scores.spell(overall.mean)} {scores.unit} from the manual ones{share} "
        f"(median {scores.spell(overall.median)} {scores.unit}; {counted(overall.count, 'point')}).{across}",
    ]
    if validation:
        sentences += [*_on_shape(validation, has_curves), _on_size(validation), _on_components(validation)]
    if validation and validation.groups:
        sentences.append(_on_groups(validation.groups))
    return " ".join(sentences)


def _on_shape(validation: Validation, has_curves: bool) -> list[str]:
    anova, sliding = validation.anova, ", with semilandmarks slid to the least Procrustes distance" * has_curves
    verdict = "differed" if validation.p_value < _SIGNIFICANT else "did not differ significantly"
    return [
        f"Treating the model as a second operator, we superimposed both digitisations of "
        f"{counted(int(validation.specimens.sum()), 'specimen')} ({counted(int(validation.landmarks.sum()), 'point')} "
        f"each) by generalised Procrustes analysis{sliding}.",
        f"The repeatability of shape, from a Procrustes ANOVA, was {anova.repeatability:.3f}.",
        f"The two mean shapes {verdict} (Procrustes distance {validation.mean_distance:.4f}; "
        f"{anova.operator.sum_of_squares / anova.total:.1%} of the total variation; {p_text(validation.p_value)}, "
        f"{PERMUTATIONS:,} permutations within specimens).",
    ]


def _on_size(validation: Validation) -> str:
    repeatability, ratio, (low, high) = validation.size
    repeats = "" if repeatability is None else f", with a repeatability of {repeatability:.3f}"
    return f"Predicted centroid size was {ratio:.4f} times the manual one (95% CI {low:.4f} to {high:.4f}){repeats}."


def _on_components(validation: Validation) -> str:
    components = validation.components
    which = f"first {len(components)} principal components" if len(components) > 1 else "first principal component"
    return (
        f"On the {which} of the manual shapes ({sum(one.share for one in components):.0%} of their variance), "
        f"the two sets of scores correlated at r = {', '.join(f'{one.correlation:.3f}' for one in components)}."
    )


def _on_groups(groups: GroupComparison) -> str:
    manual, predicted = groups.manual, groups.predicted
    return (
        f"The {groups.n_groups} groups explained {manual.r_squared:.1%} of the variation in the manual shapes "
        f"({p_text(manual.p_value)}) and {predicted.r_squared:.1%} in the predicted ones "
        f"({p_text(predicted.p_value)}). Leave-one-out linear discriminant analysis of "
        f"{counted(groups.n_components, 'principal component')} assigned {manual.correct:.0%} and "
        f"{predicted.correct:.0%} of {counted(groups.n_specimens, 'specimen')} to their own group."
    )
