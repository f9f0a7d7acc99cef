"""The functions that a metric can apply to a fact's rows. A new one is added to `MEASURES`."""

from tallystream.measures.count import Count
from tallystream.measures.measure import Measure
from tallystream.measures.min_max import Max, Min
from tallystream.measures.percentile import Median, Percentile
from tallystream.measures.sum_avg import Avg, Sum
from tallystream.measures.unique import Unique

MEASURES: dict[str, type[Measure]] = {
    measure.function: measure for measure in (Count, Sum, Unique, Avg, Min, Max, Median, Percentile)
}
