"""Amazon MSK's IAM login. Apache Kafka stands in for MSK, so it gets unsigned tokens."""

import base64
import time

import jwt
import pytest
from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

from scripts.kafka import Broker, missing_program
from tallystream.errors import Unavailable, UsageError
from tallystream.sources.kafka.aws_iam import with_iam_login
from tallystream.sources.kafka.topics import Topic
from tests.services import need
from tests.services.kafka import Cluster
from tests.support import eventually

IAM = {"sasl.mechanism": "AWS_MSK_IAM"}


@pytest.fixture(autouse=True)
def no_real_credentials(monkeypatch, tmp_path):
    for variable in ("REGION", "PROFILE", "ACCESS_KEY_ID", "CONTAINER_CREDENTIALS_RELATIVE_URI"):
        monkeypatch.delenv(f"AWS_{variable}", raising=False)
    for variable in ("CONFIG_FILE", "SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(f"AWS_{variable}", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


def test_a_token_is_signed_for_the_brokers_region(monkeypatch):
    settings = IAM | {"bootstrap.servers": "b-1.shop.abc.c2.kafka.eu-west-1.amazonaws.com:9098"}
    with pytest.raises(UsageError, match="Set AWS_REGION"):
        with_iam_login(IAM | {"bootstrap.servers": "kafka:9098"})
    with pytest.raises(Unavailable, match="Cannot get AWS credentials"):
        with_iam_login(settings)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "example")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "example")
    login = with_iam_login(settings)
    token, expires = login["oauth_cb"]("")
    assert b"eu-west-1%2Fkafka-cluster" in base64.urlsafe_b64decode(token + "==")
    assert 800 < expires - time.time() < 1000
    assert (login["security.protocol"], login["sasl.mechanism"]) == ("SASL_SSL", "OAUTHBEARER")


@pytest.mark.long
def test_tokens_are_renewed_also_after_a_failure(monkeypatch):
    need(not missing_program(), "needs a real Kafka broker (install Java 17 and Maven)")
    asked = []

    def sign(region):
        asked.append(region)
        if len(asked) == 3:
            raise OSError
        token = jwt.encode({"sub": "reader", "exp": int(time.time()) + 600}, None, "none")
        return token, 1000 * (time.time() + 2)

    monkeypatch.setattr(MSKAuthTokenProvider, "generate_auth_token", sign)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    with Broker(secure=True) as broker, Cluster(broker.address) as cluster:
        kept = ("bootstrap.servers", "ssl.ca.location")
        settings = IAM | {key: broker.secure_settings[key] for key in kept}
        with Topic(settings, cluster.topic(2)) as topic:
            assert topic.describe().partitions == (0, 1)
            eventually(lambda: len(asked) > 3)
            assert topic.describe().partitions == (0, 1)
