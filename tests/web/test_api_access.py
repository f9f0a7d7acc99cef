"""Who gets what: tokens, tenants, and the guards of a server with no secret."""

# ruff: noqa: F401, F811
import re
import time
from datetime import timedelta

import jwt
import pytest

from tallystream.errors import Error, UsageError
from tallystream.web import health, pages
from tallystream.web.tokens import VARIABLE
from tests.storefronts import (
    PAGES,
    SECRET,
    bearer,
    guarded,
    local,
    recount,
    recount_checkout,
    shops,
    token,
)

PROBES = {"/healthz", "/readyz"}
TENANTS_ROUTES = {
    f"/api/v1/{path}" for path in ("catalogue", "query", "query/{name}", "values/{fact}", "state")
}
NOT_ACMES = re.compile("zenith|internal|person-")
"""The other tenant, the fact with no tenant, and the values of a column that is not exposed."""
COLUMNS = ["shop", "page", "country", "user", "at"]
REQUESTS = {
    "/api/v1/query": [
        f"/api/v1/query?metric=actions&metric={name}&{query}"
        for name in ("revenue", "internal_total")
        for query in ("", "by=shop", "by=user")
    ],
    "/api/v1/query/{name}": [
        f"/api/v1/query/{name}?{query}"
        for name in ("actions", "checkout", "internal_total")
        for query in ("", "format=csv&by=page", *(f"by={column}" for column in COLUMNS))
    ],
    "/api/v1/values/{fact}": [
        f"/api/v1/values/{fact}?column={column}"
        for fact in ("actions", "internal")
        for column in COLUMNS
    ],
}


def signed(claims, algorithm="HS256", key=SECRET):
    usual = {"aud": "tallystream", "exp": int(time.time()) + 3600}
    given = {name: value for name, value in {**usual, **claims}.items() if value is not ...}
    return jwt.encode(given, key, algorithm)


def every_request(client):
    """Requests for each route of the OpenAPI document that reads, with the route."""
    for route, operations in client.get("/openapi.json").json()["paths"].items():
        # test_events.py has the routes that take events.
        if route in ("/api/v1/events/{stream}", "/v1/{call}"):
            continue
        assert list(operations) == ["get"]
        for url in REQUESTS.get(route, [re.sub(r"\{\w+\}", "actions", route)]):
            yield route, url


def test_the_document_holds_every_route_but_the_pages(guarded):
    documented = set(guarded.get("/openapi.json").json()["paths"])
    assert documented > PROBES | TENANTS_ROUTES | {"/metrics"}
    others = {route.path for route in [*health.router.routes, *pages.router.routes]} - documented
    assert others == {"/", "/health", "/docs", "/static/{name:path}", "/libraries/{name}"}
    for page in ("/", "/health", "/docs"):
        assert "storefronts" not in guarded.get(page).text


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        (lambda: {}, "Authorization: Bearer"),
        (lambda: bearer(token(lifetime=timedelta(seconds=-1))), "expired"),
        (lambda: bearer(token("acme", lifetime=timedelta(seconds=-1))), "expired"),
        (lambda: bearer(token(secret=SECRET[::-1])), "not signed with"),
    ],
    ids=["none", "expired", "expired tenant", "wrongly signed"],
)
def test_no_route_answers_without_a_valid_token(guarded, headers, reason):
    for route, url in every_request(guarded):
        reply = guarded.get(url, headers=headers())
        if route in PROBES:
            assert (reply.status_code, list(reply.json())) == (200, ["status"])
        else:
            assert (reply.status_code, list(reply.json())) == (401, ["error"]), url
            assert reason in reply.json()["error"]
            assert reply.headers["www-authenticate"] == "Bearer"


def test_no_route_gives_a_tenant_what_is_not_its_own(guarded):
    seen_by_operator = set()
    for route, url in every_request(guarded):
        reply = guarded.get(url, headers=bearer(token("acme")))
        allowed = (
            {200} if route in PROBES else {200, 400, 404} if route in TENANTS_ROUTES else {403}
        )
        assert reply.status_code in allowed, url
        # A refusal quotes the name that was asked for, once.
        assert len(NOT_ACMES.findall(reply.text)) <= (reply.is_error and "internal" in url), url
        operators = guarded.get(url, headers=bearer(token()))
        assert operators.status_code in (200, 400), url
        seen_by_operator |= set(NOT_ACMES.findall(operators.text))
    assert seen_by_operator == {"zenith", "internal", "person-"}


@pytest.mark.parametrize("tenant", ["acme", "zenith", "nobody", "acme' OR 1=1 --", "ACME"])
def test_a_tenants_numbers_are_a_recount_of_its_own_rows(shops, guarded, tenant):
    def ask(path):
        return guarded.get(f"/api/v1/{path}", headers=bearer(token(tenant))).json()

    own = shops.among(shop=tenant)
    for metric, value in recount(own).items():
        assert str(ask(f"query/{metric}")["rows"][0]["value"]) == str(value)
    assert [row["value"] for row in ask("query/checkout")["rows"]] == recount_checkout(own)
    assert set(ask("values/actions?column=page")["values"]) == set(PAGES.get(tenant, []))
    catalogue = ask("catalogue")
    assert catalogue["tenant"] == tenant
    assert catalogue["last"] == max((event["at"].isoformat() for event in own), default=None)
    assert ask("query/actions")["freshness"]["last_batch_at"] is None


def test_a_tenant_cannot_filter_its_way_out(guarded):
    def ask(path):
        return guarded.get(f"/api/v1/{path}", headers=bearer(token("acme")))

    assert ask("query/actions?where=page=zenith-launch").json()["rows"] == [{"value": 0}]
    assert ask("values/actions?column=page&search=launch").json() == {"values": []}
    for query in ("where=shop=zenith", "where=user=person-1", "tenant=zenith"):
        assert ask(f"query/actions?{query}").status_code == 400


def test_a_tenant_may_filter_by_its_own_value(shops, guarded):
    def ask(path):
        return guarded.get(f"/api/v1/{path}", headers=bearer(token("acme"))).json()

    own = shops.among(shop="acme")
    for where in ("shop=acme", "shop = acme", "shop=zenith&where=shop=acme", "shop!=zenith"):
        assert ask(f"query/actions?where={where}")["rows"] == [{"value": len(own)}], where
    steps = ask("query/checkout?where=shop=acme")["rows"]
    assert [step["value"] for step in steps] == recount_checkout(own)
    assert ask("query/actions?where=shop!=acme")["rows"] == [{"value": 0}]
    # The answer does not tell whether the other tenant exists.
    assert ask("query/actions?where=shop=zenith") == ask("query/actions?where=shop=nobody")
    assert "names another tenant" in ask("query/actions?where=shop=zenith")["error"]
    assert ask("catalogue")["tenant_columns"] == ["shop"]


def test_spaces_or_quotes_in_a_filter_never_give_a_silent_zero(shops, guarded):
    def ask(where, tenant=None):
        headers = bearer(token(tenant))
        return guarded.get("/api/v1/query/actions", params={"where": where}, headers=headers).json()

    for where in ("page = home", " page =home ", "page\t=\thome"):
        assert ask(where)["rows"] == [{"value": len(shops.among(page="home"))}], where
    for where in ("page= home", "page=home ", "page==home", "page='home'", 'page!= "home"'):
        assert "but some have 'home'" in ask(where)["error"], where
    assert ask("page==1+1")["rows"] == [{"value": len(shops.among(page="=1+1"))}]
    assert ask("page= zenith-launch", "acme")["rows"] == [{"value": 0}]


def test_each_refusal_of_a_token_gives_its_own_reason(guarded):
    now, operator = int(time.time()), {"role": "operator"}
    for text, reason in [
        (signed({}), "no scope"),
        (signed({"tenant": "acme"}), "no scope"),
        (signed({"role": "tenant"}), "missing or empty"),
        (signed({"role": "tenant", "tenant": None}), "missing or empty"),
        (signed({"role": "tenant", "tenant": ""}), "missing or empty"),
        (signed({"role": "tenant", "tenant": 7}), "is not text"),
        (signed({"role": "tenant", "tenant": ["acme", "zenith"]}), "is not text"),
        (signed({**operator, "tenant": "acme"}), "but it has a `tenant`"),
        (signed({**operator, "exp": ...}), "no `exp`"),
        (signed({**operator, "exp": "tomorrow"}), "`exp` is not a number"),
        (signed({**operator, "exp": float("nan")}), "`exp` is not a number"),
        (signed({**operator, "exp": now * 1000}), "not milliseconds"),
        (signed({**operator, "iat": now * 1000}), "not milliseconds"),
        (signed({**operator, "iat": now + 600}), "not valid yet: its `iat`"),
        (signed({**operator, "nbf": now + 600}), "not valid yet: its `nbf`"),
        (signed({**operator, "aud": "another product"}), "`aud`"),
        (signed({**operator, "aud": ...}), "`aud`"),
        (signed(operator, "none", None), "algorithm"),
        (signed(operator, "HS384"), "algorithm"),
        ("not.a.token", "read as a JWT"),
    ]:
        reply = guarded.get("/api/v1/catalogue", headers=bearer(text))
        assert (reply.status_code, reason in reply.json()["error"]) == (401, True), reason


def test_a_backends_token_may_have_other_claims_and_a_clock_that_is_ahead(guarded):
    soon = time.time() + 45
    for claims in (
        {"sub": 42, "jti": 7, "iss": "shop", "name": {"first": "A"}},
        {"iat": soon, "nbf": int(soon)},
        {"aud": ["tallystream", "shop"], "exp": soon, "iat": None},
    ):
        text = signed({"role": "tenant", "tenant": "acme", **claims})
        assert guarded.get("/api/v1/catalogue", headers=bearer(text)).json()["tenant"] == "acme"


def test_the_command_prints_a_token_that_the_server_takes(shops, guarded, monkeypatch):
    monkeypatch.setenv(VARIABLE, SECRET)
    for arguments, tenant in (([], None), (["--tenant", "acme", "--expires", "15m"], "acme")):
        text = shops.work.cli("token", *arguments).out.strip()
        assert guarded.get("/api/v1/catalogue", headers=bearer(text)).json()["tenant"] == tenant
    assert jwt.decode(text, options={"verify_signature": False})["exp"] <= time.time() + 15 * 60


@pytest.mark.parametrize(
    ("secret", "arguments", "words"),
    [
        ("", [], "is not set"),
        ("hunter2", [], "at least 32"),
        (SECRET, ["--tenant", ""], "--tenant is empty"),
        (SECRET, ["--expires", "soon"], "'soon' is not a duration"),
        (SECRET, ["--expires", "0s"], "Give 1s or more"),
        (SECRET, ["--expires", "500ms"], "Give 1s or more"),
    ],
)
def test_the_command_refuses(shops, monkeypatch, secret, arguments, words):
    monkeypatch.setenv(VARIABLE, secret)
    result = shops.work.cli("token", *arguments, check=False)
    assert (result.status, result.out) == (2, "")
    assert words in result.err
    assert "hunter2" not in result.err


def test_the_server_does_not_start_unguarded(shops, local):
    with pytest.raises(UsageError, match="at least 32"), shops.served("hunter2"):
        pass
    with pytest.raises(UsageError, match=VARIABLE), shops.served(host="0.0.0.0"):
        pass
    with pytest.raises(Error, match="already in use"), shops.served(port=local.base_url.port):
        pass


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "site.example"},
        {"Host": "localhost.site.example:80"},
        {"Host": "127.0.0.1.site.example"},
        {"Origin": "https://site.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
    ids=str,
)
def test_with_no_secret_other_sites_pages_are_refused(local, headers):
    for _, url in every_request(local):
        reply = local.get(url, headers=headers)
        assert reply.status_code == 403, url
        assert "access-control-allow-origin" not in reply.headers


def test_with_no_secret_the_local_user_needs_no_token(local):
    for host in ("localhost:8000", "127.0.0.1", "[::1]:80"):
        headers = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
        assert local.get("/api/v1/catalogue", headers=headers).status_code == 200
    link = local.get("/", headers={"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"})
    assert link.status_code == 200
    assert "frame-ancestors 'none'" in link.headers["content-security-policy"]


def test_with_no_secret_a_tenants_token_does_not_become_an_operators(local):
    assert local.get("/api/v1/query/actions", headers=bearer(token("acme"))).status_code == 401


def test_with_a_secret_a_customers_page_may_call(guarded):
    site = {"Origin": "https://app.example", "Host": "metrics.example"}
    asking = {
        "Access-Control-Request-Method": "GET",
        "Access-Control-Request-Headers": "authorization",
    }
    assert guarded.options("/api/v1/catalogue", headers=site | asking).status_code == 200
    reply = guarded.get("/api/v1/catalogue", headers=site | bearer(token("acme")))
    assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, "*")
    assert reply.headers["cache-control"] == "no-store"


def test_only_the_pages_own_files_are_served(local):
    for path in ("static/%2e%2e/tokens.py", "static/%00", "static//etc/hostname", "libraries/x.js"):
        assert local.get(path).status_code == 404
    known = {"If-None-Match": local.get("static/base.css").headers["etag"]}
    assert local.get("static/base.css", headers=known).status_code == 304


def test_no_token_or_secret_reaches_a_log(shops, capfd, caplog):
    def broken():
        raise KeyError("for the log")

    good, bad = token(), token(secret=SECRET[::-1])
    with shops.served(SECRET, current=broken) as client:
        replies = [
            client.get("/api/v1/catalogue", headers=bearer(good)),
            client.get("/api/v1/catalogue", headers=bearer(bad)),
            client.get(f"/api/v1/catalogue?token={good}", headers=bearer(good)),
        ]
    assert [reply.status_code for reply in replies] == [500, 401, 400]
    written = "".join([*capfd.readouterr(), caplog.text, *(reply.text for reply in replies)])
    assert "for the log" in written
    assert not [text for text in (good, bad, SECRET) if text in written]
