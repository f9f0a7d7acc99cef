"""A tenant's value against facts whose `tenant` columns have different types."""

from types import SimpleNamespace

from tests.storefronts import SECRET, Storefronts, bearer, token

PROJECT = """
streams:
  orders:
    fields: {at: timestamp, seller: int, buyer: uuid}
facts:
  sold: {time: at, from: orders, tenant: seller}
  bought: {time: at, from: orders, tenant: buyer}
metrics:
  sold: {fact: sold}
  bought: {fact: bought}
"""
BUYER = "0b9a6c1e-5f0e-4a57-9d55-1c2f3a4b5c6d"


def test_a_tenant_gets_the_facts_that_can_hold_it_and_an_error_for_the_others(work):
    work.write(PROJECT)
    with work.open() as db, Storefronts.served(SimpleNamespace(db=db), SECRET) as api:
        work.feed(db, "orders", [{"at": "2026-03-01T10:00:00Z", "seller": 7, "buyer": BUYER}])

        def ask(path, tenant):
            return api.get(f"/api/v1/{path}", headers=bearer(token(tenant)))

        for tenant, own, other in (("7", "sold", "bought"), (BUYER.upper(), "bought", "sold")):
            assert [it["name"] for it in ask("catalogue", tenant).json()["metrics"]] == [own]
            assert ask(f"query/{own}", tenant).json()["rows"] == [{"value": 1}]
            assert ask(f"query/{other}", tenant).status_code == 403
        refused = ask("catalogue", "acme")
        assert refused.status_code == 403
        assert "'acme' is not a value of 'seller', which is int" in refused.json()["error"]
        assert f"If you mean '{BUYER}'" in ask("query/bought", BUYER.replace("-", "")).text
