"""Compiles what reads the facts: metrics, funnels and cohorts."""

import re
from decimal import Decimal

from tallystream.compiler.expressions import Expressions, Term, Variable, is_true
from tallystream.compiler.layout import CohortLayout, FactLayout, MetricLayout, StepLayout
from tallystream.compiler.routes import located
from tallystream.errors import suggest
from tallystream.measures import MEASURES
from tallystream.measures.measure import Measure
from tallystream.measures.percentile import PERCENT_PLACES, Percentile
from tallystream.project.facts import Metric
from tallystream.project.model import Location, Project
from tallystream.project.references import require


class MetricCompiler:
    def __init__(self, project: Project, expressions: Expressions) -> None:
        self.project = project
        self.expressions = expressions

    def metric(self, name: str, fact: FactLayout) -> MetricLayout:
        metric, at = self.project.metrics[name], ("metrics", name)
        where = self._where(at, metric.where, fact)
        measure = self._measure((*at, "measure"), metric, fact, where)
        return MetricLayout(fact.name, measure, (metric.measure, metric.where or ""), metric.window)

    def funnel(self, name: str, facts: dict[str, FactLayout]) -> tuple[StepLayout, ...]:
        funnel, at = self.project.funnels[name], ("funnels", name)
        steps = []
        for index, step in enumerate(funnel.steps):
            fact = facts[step.fact]
            if funnel.actor:
                what = f"column of {fact.name} named"
                require(self.project, (*at, "actor"), what, funnel.actor, fact.columns)
            where = self._where((*at, "steps", index), step.where, fact)
            steps.append(StepLayout(step.name, step.fact, where, step.where or ""))
        return tuple(steps)

    def cohort(self, name: str, facts: dict[str, FactLayout]) -> CohortLayout:
        cohort, at = self.project.cohorts[name], ("cohorts", name)
        steps = []
        for key, events in (("start", cohort.start), ("return", cohort.back or cohort.start)):
            fact = facts[events.fact]
            what = f"column of {fact.name} named"
            require(self.project, (*at, "actor"), what, cohort.actor, fact.columns)
            where = self._where((*at, key), events.where, fact)
            steps.append(StepLayout(key, fact.name, where, events.where or ""))
        return CohortLayout(cohort.actor, *steps)

    def _over_fact(self, at: Location, text: str, fact: FactLayout) -> Term:
        scope = {column: Variable(column, kind) for column, kind in fact.columns.items()}
        with located(self.project, at):
            term = self.expressions.over_fact(text, scope, measure=at[-1] == "measure")
            return self.expressions.condition(term) if at[-1] == "where" else term

    def _where(self, at: Location, text: str | None, fact: FactLayout) -> str:
        return is_true(self._over_fact((*at, "where"), text, fact).sql) if text else "1"

    def _measure(self, at: Location, metric: Metric, fact: FactLayout, where: str) -> Measure:
        function, argument = metric.function, metric.argument
        if _combines_measures(metric.measure):
            raise self.project.error(
                at,
                f"{metric.measure!r} is not one measure. Give each measure a metric of its own, "
                "and combine those in another, as in `order_value: {formula: revenue / orders}`.",
            )
        if function not in MEASURES:
            choices = suggest(function, MEASURES)
            raise self.project.error(at, f"{metric.measure!r} is not a measure. {choices}")
        measure = MEASURES[function]
        if argument and not measure.accepts:
            raise self.project.error(
                at,
                f"{function} takes no column. Write unique(COLUMN) for distinct values, or add "
                "`where: COLUMN IS NOT NULL`.",
            )
        if not measure.accepts:
            return measure(where=where)
        percent = None
        if measure is Percentile:
            argument, percent = self._percent(at, argument)
        if not argument:
            raise self.project.error(at, f"{function} needs a column. Write {function}(COLUMN).")
        term = self._over_fact(at, argument, fact)
        kind = term.type.kind if term.type else "NULL"
        if term.type is None or kind not in measure.accepts:
            raise self.project.error(
                at,
                f"{function} needs a number, and {argument} is {kind}. Declare the "
                "field as int, float or decimal(2), or choose another measure.",
            )
        if percent is not None:
            return Percentile(term.sql, term.type, where, term.wide, percent)
        return measure(term.sql, term.type, where, term.wide)

    def _percent(self, at: Location, arguments: str) -> tuple[str, Decimal]:
        """Splits the arguments of `percentile`."""
        found = re.fullmatch(rf"(?as)(.*\S)\s*,\s*(\d+(?:\.\d{{1,{PERCENT_PLACES}}})?)", arguments)
        if not found or Decimal(found[2]) > 100:
            raise self.project.error(
                at,
                "percentile needs a column, and a number from 0 to 100 with up to "
                f"{PERCENT_PLACES} places. Write percentile(COLUMN, 95).",
            )
        percent = Decimal(found[2])
        if Decimal("0.9") <= percent < 1:
            raise self.project.error(
                at,
                f"{percent} looks like a share, and percentile takes a percentage. Write "
                f"percentile({found[1]}, {(percent * 100).normalize():f}).",
            )
        return found[1], percent


def _combines_measures(text: str) -> bool:
    """Whether a measure has arithmetic outside its brackets, as `sum(a) / sum(b)` does."""
    outside = re.sub(r"""(['"`])(?:\\.|(?!\1)[^\\])*\1""", "", text)
    while (shorter := re.sub(r"\([^()]*\)", "", outside)) != outside:
        outside = shorter
    return "(" not in outside and any(sign in outside for sign in "+-*/")
