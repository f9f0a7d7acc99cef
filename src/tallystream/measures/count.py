"""`count`: the number of rows."""

from tallystream.measures.measure import Measure


class Count(Measure):
    function = "count"
    accepts = ()

    @property
    def condition_sql(self) -> str:
        return f"({self.where})"


ALL_ROWS = Count()
