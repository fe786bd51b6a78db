"""Our client halves pass the suite's scenarios, and the official TypeScript client obtains tokens from our server."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.auth.setting import ROBOT, private_pem, public_pem, served
from tests.conformance.suite import failed, passed, run_client
from tests.support import node
from tests.support.identity_provider import CLIENT, CLIENT_AT_PROVIDER, identity_provider, new_key, origin_of

SCENARIOS = {
    "auth/enterprise-managed-authorization": ["complete-flow-token-exchange", "complete-flow-jwt-bearer"],
    "auth/client-credentials-basic": ["client-credentials-basic-auth"],
    "auth/client-credentials-jwt": ["client-credentials-jwt-verified"],
}
KEY = new_key()


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_our_client_passes(scenario):
    checks = run_client(Path(__file__).with_name("auth_client.py"), scenario)
    assert failed(checks) == {}
    assert passed(checks) >= {f"{scenario}/{name}" for name in (*SCENARIOS[scenario], "valid-bearer-token")}


@pytest.fixture(scope="module")
def provider():
    with identity_provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def url(provider, tmp_path_factory):
    ((folder := tmp_path_factory.mktemp("host")) / "signer.pem").write_bytes(public_pem(KEY))
    with served(provider, folder, machines='{ id = "signer", public_key = "signer.pem", scopes = ["pay"] }') as host:
        yield host.url


def official_client(url, **options):
    command = node.script("client-auth.mjs", url, json.dumps(options))
    client = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert client.returncode == 0, client.stderr
    return json.loads(client.stdout)


def test_the_official_client_comes_in_through_the_identity_provider(provider, url):
    sign_in = {"idpUrl": provider.issuer, "idToken": provider.sign_in("ada", tenant="acme", scope="pay")}
    sign_in |= {"clientId": CLIENT_AT_PROVIDER[0], "clientSecret": CLIENT_AT_PROVIDER[1]}
    seen = official_client(url, clientId=CLIENT[0], clientSecret=CLIENT[1], signIn=sign_in)
    assert seen == {"principal": [provider.issuer, "acme", "ada"], "paid": "paid"}


@pytest.mark.parametrize(
    "credentials",
    [
        {"clientId": ROBOT[0], "clientSecret": ROBOT[1]},
        {"clientId": "signer", "privateKey": private_pem(KEY), "algorithm": "ES256"},
    ],
    ids=["secret", "private key"],
)
def test_the_official_client_comes_in_with_client_credentials(url, credentials):
    seen = official_client(url, **credentials)
    assert seen == {"principal": [origin_of(url), None, credentials["clientId"]], "paid": "paid"}
