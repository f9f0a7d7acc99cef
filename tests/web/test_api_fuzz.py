"""Schemathesis makes up requests from the OpenAPI document."""

# ruff: noqa: F401, F811
from collections import Counter

import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.storefronts import bearer, guarded, shops, token

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
COLUMNS = st.sampled_from(["page", "country", "shop", "at", "price", "till"])
VALUES = st.text() | st.integers().map(str) | st.floats().map(str) | st.datetimes().map(str)
MOMENTS = st.sampled_from(["today-3d", "now", "tomorrow"]) | st.datetimes().map(str)
REAL = {
    "name": st.sampled_from(["actions", "visitors", "revenue", "checkout"]),
    "fact": st.just("actions"),
    "column": COLUMNS,
    "by": st.lists(COLUMNS, max_size=2),
    "where": st.lists(st.builds("{}={}".format, COLUMNS, VALUES), max_size=2),
    "from": MOMENTS,
    "to": MOMENTS,
}
"""Made-up names are refused at once, so half of the cases get names that reach the store."""


@pytest.mark.parametrize("tenant", [None, "acme"])
@pytest.mark.long(but="acme")
def test_no_request_is_a_server_error(guarded, tenant):
    schema = schemathesis.openapi.from_url(f"{guarded.url}/openapi.json")
    answered = Counter()
    for result in schema.get_all_operations():
        operation = result.ok()
        modes = GenerationMode if list(operation.query) else [GenerationMode.POSITIVE]
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes])

        @settings(max_examples=settings().max_examples * (1 + len(list(operation.query)) // 3))
        @given(cases, st.booleans(), st.data())
        def check(case, real, data):
            for parameters in (case.path_parameters, case.query) if real else ():
                for name in sorted(REAL.keys() & (parameters or {}).keys()):
                    parameters[name] = data.draw(REAL[name])
            reply = case.call_and_validate(headers=bearer(token(tenant)), checks=CHECKS)
            answered[case.path] += reply.status_code == 200

        check()
    assert answered["/api/v1/query/{name}"]
    assert answered["/api/v1/values/{fact}"]
