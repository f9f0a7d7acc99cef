"""What a field's name says about its values."""

import re
from functools import lru_cache

CURRENCIES = ("usd", "eur", "gbp", "cad", "aud", "chf", "jpy", "cny", "inr", "brl")
MINOR_UNITS = ("cents", "cent", "pence", "micros", "minor")

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_RUN_TOGETHER = re.compile(
    "(user|customer|client|visitor|session|order|invoice|event|message|device|product|transaction|"
    "account|member|anonymous|first|last|full|ip|email|phone|zip|postal|birth|unit|total|price|"
    "quantity|screen|view|sale|ship|start|end|create|created|update|updated|remote|contact|"
    "address|line)"
    "(id|ip|agent|address|name|firstname|lastname|number|code|date|time|at|type|price|amount|each|"
    "ordered|width|height|line|linenumber)"
)
_MONEY = re.compile(
    "(amount|amt|balance|charge|commission|cost|delivery|discount|fare|fee|freight|gmv|gratuity|"
    "income|levy|mrr|paid|pay|payment|payout|price|profit|refund|revenue|salary|sale|shipping|"
    "spend|spent|subtotal|surcharge|tax|taxe|tip|toll|total|turnover|vat)s?"
)
_AFTER_MONEY = {
    *("value", "net", "gross", "due", "refunded", "captured", "received", "each", "local"),
    *("in", "incl", "excl", "applied", "billed", "charged", *MINOR_UNITS),
}
_VALUED = ("order", "purchase", "transaction", "basket", "cart", "invoice", "conversion")
_COUNTED = {
    *("bytes", "count", "size", "items", "requests", "responses", "packets", "hits", "pages"),
    *("memory", "disk", "cpu", "tokens", "duration", "elapsed"),
}
_TIME = re.compile("at|ts|dt|utc|when|epoch|unix|.*date|.*time|.*stamp|dttm|created|modified")
_MAYBE_TIME = re.compile(
    "on|t|start|end|occurred|received|sent|updated|started|ended|placed|published|posted|recorded|"
    "observed|logged|registration|registered"
)


def words(name: str) -> list[str]:
    """`CustomerID` and `customer_id` are both customer, id."""
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(4096)
def terms(name: str) -> tuple[str, ...]:
    """The words of a name, with those taken apart that are often run together, as in `userid`."""
    found: list[str] = []
    for word in words(name):
        parts = _RUN_TOGETHER.fullmatch(word)
        found += [parts[1], *terms(parts[2])] if parts else [word]
    return tuple(found)


def is_money(name: str) -> bool:
    """`tax`, `tax_usd` and `price_per_night` are money. `tax_rate` and `total_weight` are not."""
    said = [term for term in terms(name) if not term.isdigit()]
    said = said[: said.index("per")] if "per" in said else said
    if said and (said[-1] in CURRENCIES or (said[-1] == "value" and set(said) & set(_VALUED))):
        return True
    while said and said[-1] in _AFTER_MONEY:
        said.pop()
    if said[-1:] == ["total"] and _COUNTED.intersection(said):
        return False
    return bool(said and _MONEY.fullmatch(said[-1]))


def is_moment(name: str) -> bool:
    said = terms(name)
    is_quantity = _COUNTED.intersection(said) or is_money(name)
    return is_plainly_moment(name) or (any(map(_MAYBE_TIME.fullmatch, said)) and not is_quantity)


def is_plainly_moment(name: str) -> bool:
    """`sent_at` is. `sent` may as well be a number of bytes."""
    return any(map(_TIME.fullmatch, terms(name)))
