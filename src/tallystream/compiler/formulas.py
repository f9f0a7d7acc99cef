"""Compiles formulas, writing out those that they name."""

from collections.abc import Mapping

from tallystream.compiler.layout import MetricLayout
from tallystream.measures.formula import MAX_TERMS, Formula, Term, metric_names, parse_formula
from tallystream.project.model import Project
from tallystream.project.types import NUMBERS


def compile_formulas(project: Project, measured: Mapping[str, MetricLayout]) -> dict[str, Formula]:
    types = {name: metric.measure.result_type for name, metric in measured.items()}
    formulas = {}
    for name in (name for name in project.metrics if name not in measured):
        terms = _written_out(project, (name,))
        for metric in metric_names(terms):
            if types[metric].kind not in NUMBERS:
                raise project.error(
                    ("metrics", name, "formula"),
                    f"a formula needs numbers, and {metric} is a {types[metric]}. Remove it.",
                )
        formulas[name] = Formula.of(terms, types)
    return formulas


def _written_out(project: Project, path: tuple[str, ...]) -> list[Term]:
    """The terms of the last formula in `path`, which each one before it names."""
    at = ("metrics", path[-1], "formula")
    try:
        own = parse_formula(project.metrics[path[-1]].formula or "", project.metrics)
    except ValueError as error:
        raise project.error(at, str(error)) from None
    terms: list[Term] = []
    for term in own:
        if term in path:
            cycle = " -> ".join([*path[path.index(term) :], str(term)])
            raise project.error(
                at,
                f"this formula depends on itself: {cycle}. Build it from metrics that have a "
                "`fact`, as in `formula: revenue / orders`.",
            )
        if isinstance(term, str) and term in project.metrics and project.metrics[term].formula:
            terms += _written_out(project, (*path, term))
        else:
            terms.append(term)
        if len(terms) + len(path) > MAX_TERMS:
            raise project.error(
                at,
                f"with the formulas that it names, it has over {MAX_TERMS} terms. Shorten it.",
            )
    return terms
