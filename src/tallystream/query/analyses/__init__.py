"""The kinds of thing that a query can name. A new one is added to `ANALYSES`."""

from tallystream.query.access import Access
from tallystream.query.analyses.analysis import Analysis
from tallystream.query.analyses.cohort import Cohorts
from tallystream.query.analyses.funnel import Funnel
from tallystream.query.analyses.series import Series
from tallystream.storage.database import Database

ANALYSES: tuple[type[Analysis], ...] = (Series, Funnel, Cohorts)


def visible_analyses(db: Database, access: Access) -> dict[str, Analysis]:
    """By name, those of the project's analyses whose facts the scope may all see."""
    declared = {
        name: kind(db, name) for kind in ANALYSES for name in getattr(db.project, kind.section)
    }
    return {
        name: analysis
        for name, analysis in declared.items()
        if all(fact.name in access.facts for fact in analysis.facts)
    }
