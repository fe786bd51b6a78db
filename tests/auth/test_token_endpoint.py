import base64
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.auth.setting import (
    ISSUER,
    KEY,
    RESOURCE,
    ROBOT,
    ask_for_token,
    bearer,
    enterprise,
    machines,
    principal_of,
    protected,
    public_pem,
    refusal,
)
from tests.support.identity_provider import CLIENT, CLIENT_ASSERTION, JWT_BEARER, http, new_key, origin_of, sign

OTHER = "https://other.example.com"


def test_the_metadata_leads_a_client_to_both_grants(url):
    def read(path):
        return http.get(f"{origin_of(url)}/.well-known/{path}").json()

    resource, server = read("oauth-protected-resource/mcp"), read("oauth-authorization-server")
    assert resource == read("oauth-protected-resource")
    assert (resource["resource"], resource["authorization_servers"]) == (RESOURCE, [ISSUER])
    assert (server["issuer"], server["token_endpoint"]) == (ISSUER, f"{ISSUER}/oauth/token")
    assert server["grant_types_supported"] == ["client_credentials", JWT_BEARER]
    assert server["authorization_grant_profiles_supported"] == ["urn:ietf:params:oauth:grant-profile:id-jag"]
    assert resource["scopes_supported"] == server["scopes_supported"] == ["pay"]
    sign_in = http.get(server["authorization_endpoint"].replace(ISSUER, origin_of(url)))
    assert refusal(sign_in) == (400, "unsupported_response_type")


GOOD = {
    "usual": {},
    "aud as a list of one": {"aud": [ISSUER]},
    "no resource": {"resource": None},
    "our resource among others": {"resource": [f"{OTHER}/mcp", RESOURCE]},
    "typ as a media type": {"header": {"typ": "application/OAuth-ID-JAG+JWT"}},
    "no key ID": {"header": {"kid": None}},
}


@pytest.mark.parametrize("changes", GOOD.values(), ids=GOOD)
def test_an_assertion_buys_tokens_for_our_resource_alone_until_it_expires(provider, url, changes):
    assertion = provider.assertion(RESOURCE, tenant="acme", **changes)
    for reply in (ask_for_token(url, assertion=assertion), ask_for_token(url, assertion=assertion)):
        assert reply.headers["Cache-Control"] == "no-store"
        token = (body := reply.json()).pop("access_token")
        assert body == {"token_type": "Bearer", "expires_in": 900, "resource": RESOURCE, "scope": ""}
        assert jwt.decode(token, options={"verify_signature": False})["aud"] == RESOURCE
        assert principal_of(token, url) == [provider.issuer, "acme", "ada"]


BAD = {
    "several audiences": {"aud": [ISSUER, OTHER]},
    "another audience": {"aud": OTHER},
    "the resource as audience": {"aud": RESOURCE},
    "another resource": {"resource": f"{OTHER}/mcp"},
    "a longer resource": {"resource": [f"{RESOURCE}/more"]},
    "an empty list of resources": {"resource": []},
    "another client": {"client_id": "kiosk"},
    "another issuer": {"iss": OTHER},
    "our own issuer": {"iss": ISSUER},
    "expired": {"exp": int(time.time()) - 1},
    "issued in the future": {"iat": 2**40},
    "an endless life": {"exp": float("inf")},
    "not yet valid": {"nbf": 2**40},
    "alg none": {"algorithm": "none"},
    "HS256": {"algorithm": "HS256", "key": "k" * 32},
    "another key": {"key": new_key()},
    "the typ of an ID token": {"header": {"typ": "JWT"}},
    "no typ": {"header": {"typ": None}},
    "an unknown critical header": {"header": {"crit": ["unknown"], "unknown": 1}},
    "bound to a key": {"cnf": {"jkt": "thumbprint"}},
    "an empty subject": {"sub": ""},
    "a tenant that is not text": {"tenant": 7},
    "scopes as a list": {"scope": ["pay"]},
    "a scope that would break a header": {"scope": 'a"b'},
    **{f"no {claim}": {claim: None} for claim in ("iss", "sub", "aud", "client_id", "jti", "iat", "exp")},
}


@pytest.mark.parametrize("changes", BAD.values(), ids=BAD)
def test_a_faulty_assertion_is_an_invalid_grant(provider, url, changes):
    assert refusal(ask_for_token(url, assertion=provider.assertion(RESOURCE, **changes))) == (400, "invalid_grant")


def test_a_provider_whose_clock_is_a_little_ahead_is_accepted(provider, url):
    assert provider.access_token(url, RESOURCE, iat=int(time.time()) + 30, nbf=int(time.time()) + 30)


def test_authorization_details_are_not_ignored(provider, url):
    assertion = provider.assertion(RESOURCE, authorization_details=[{"type": "payment", "most": 5}])
    assert refusal(ask_for_token(url, assertion=assertion)) == (400, "invalid_authorization_details")


def test_only_listed_tenants_are_let_in(provider):
    issuers = [{"issuer": provider.issuer, "tenants": ["acme"]}]
    with protected(enterprise(provider, issuers=issuers)) as url:
        assertions = [provider.assertion(RESOURCE, tenant=tenant) for tenant in ("acme", "rival", None)]
        assert [ask_for_token(url, assertion=assertion).status_code for assertion in assertions] == [200, 400, 400]


@pytest.mark.parametrize(
    ("client", "asserted", "requested", "granted"),
    [
        (CLIENT, "read pay", "", "read pay"),
        (CLIENT, "read pay", "pay admin", "pay"),
        (CLIENT, None, "pay", ""),
        (("kiosk", KEY), "read pay", "", "read"),
    ],
)
def test_scopes_are_those_that_provider_request_and_client_share(provider, url, client, asserted, requested, granted):
    assertion = provider.assertion(RESOURCE, client_id=client[0], scope=asserted)
    assert ask_for_token(url, client, assertion=assertion, scope=requested).json()["scope"] == granted


@pytest.mark.parametrize(
    ("auth", "form", "expected"),
    [
        (None, {"client_id": CLIENT[0], "client_secret": CLIENT[1]}, (200, None)),
        (("desktop", "the+desktop%27s+secret%3A+100%25+%2Breal"), {}, (200, None)),
        (None, {}, (401, "invalid_client")),
        (None, {"client_id": CLIENT[0]}, (401, "invalid_client")),
        ((CLIENT[0], "wrong ü"), {}, (401, "invalid_client")),
        (("nobody", CLIENT[1]), {}, (401, "invalid_client")),
        (CLIENT, {"client_id": "kiosk"}, (401, "invalid_client")),
        (CLIENT, {"client_secret": CLIENT[1]}, (400, "invalid_request")),
        (CLIENT, {"assertion": ""}, (400, "invalid_request")),
        (CLIENT, {"grant_type": ""}, (400, "invalid_request")),
        (CLIENT, {"scope": ["a", "b"]}, (400, "invalid_request")),
        (CLIENT, {"padding": "x" * 70_000}, (400, "invalid_request")),
        (CLIENT, {"grant_type": "password"}, (400, "unsupported_grant_type")),
        (CLIENT, {"grant_type": "client_credentials"}, (400, "unauthorized_client")),
        (ROBOT, {}, (400, "unauthorized_client")),
        (CLIENT, {"resource": f"{OTHER}/mcp"}, (400, "invalid_target")),
    ],
)
def test_the_client_and_its_request_are_checked(provider, url, auth, form, expected):
    reply = ask_for_token(url, auth, **{"assertion": provider.assertion(RESOURCE)} | form)
    assert refusal(reply) == expected
    assert ("WWW-Authenticate" in reply.headers) == (reply.status_code == 401)


ANY_JSON = st.recursive(st.none() | st.booleans() | st.floats() | st.integers() | st.text(), st.lists, max_leaves=3)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    claim=st.sampled_from(["iss", "sub", "aud", "client_id", "exp", "iat", "nbf", "resource", "scope", "tenant"]),
    value=ANY_JSON,
)
def test_no_value_of_a_claim_fails_the_endpoint(provider, url, claim, value):
    claims = jwt.decode(provider.assertion(RESOURCE), options={"verify_signature": False}) | {claim: value}
    key_id, key = [*provider.keys.items()][-1]
    assertion = sign(claims, key, "ES256", {"typ": "oauth-id-jag+jwt", "kid": key_id})
    assert refusal(ask_for_token(url, assertion=assertion)) in {(200, None), (400, "invalid_grant")}


@pytest.mark.parametrize("part", [b"", b"[]", b'{"alg": [], "kid": {}}', b"\xff", b"[" * 10_000], ids=len)
def test_what_is_no_jwt_is_refused(url, part):
    text = ".".join([base64.urlsafe_b64encode(part).decode().rstrip("=")] * 3)
    assert refusal(ask_for_token(url, assertion=text)) == (400, "invalid_grant")
    reply = ask_for_token(url, None, client_assertion_type=CLIENT_ASSERTION, client_assertion=text)
    assert refusal(reply) == (401, "invalid_client")
    assert http.post(url, headers=bearer(text)).status_code == 401


def test_a_machine_stands_for_itself_and_gets_only_its_listed_scopes(url):
    reply = ask_for_token(url, ROBOT, scope="pay admin").json()
    assert (reply["scope"], principal_of(reply["access_token"], url)) == ("pay", [ISSUER, None, "robot"])
    with protected(machines({"id": "plain", "secret": KEY}, resource=RESOURCE)) as alone:
        assert ask_for_token(alone, ("plain", KEY), scope="pay").json()["scope"] == ""


@pytest.fixture(scope="module")
def keyed(provider, tmp_path_factory):
    """A host whose clients prove who they are by signing, and their keys by algorithm."""
    keys = {"ES256": new_key(), "PS256": rsa.generate_private_key(65537, 2048)}
    keys["EdDSA"] = ed25519.Ed25519PrivateKey.generate()
    clients = [{"id": "published", "jwks": provider.jwks}]
    for name, key in keys.items():
        (path := tmp_path_factory.mktemp("keys") / "public.pem").write_bytes(
            b"\xef\xbb\xbf" + public_pem(key).replace(b"\n", b"\r\n")
        )
        clients.append({"id": name, "public_key": path})
    with protected(machines(*clients, resource=RESOURCE)) as url:
        yield url, keys


def sign_in_with(url, client, key, algorithm, /, **changes):
    claims = {"iss": client, "sub": client, "aud": ISSUER, "exp": int(time.time()) + 60} | changes
    assertion = sign(claims, key, algorithm)
    return ask_for_token(url, None, client_assertion_type=CLIENT_ASSERTION, client_assertion=assertion).status_code


def test_a_client_can_prove_who_it_is_with_a_private_key(provider, keyed):
    url, keys = keyed
    assert [sign_in_with(url, name, key, name) for name, key in keys.items()] == [200] * 3
    assert sign_in_with(url, "ES256", keys["ES256"], "ES256", aud=[f"{ISSUER}/oauth/token"]) == 200
    assert sign_in_with(url, "published", [*provider.keys.values()][-1], "ES256") == 200
    assert sign_in_with(url, "published", keys["ES256"], "ES256") == 401
    assert sign_in_with(url, "ES256", None, "none") == 401


@pytest.mark.parametrize(
    "changes",
    [{"aud": OTHER}, {"aud": [ISSUER, OTHER]}, {"iss": "PS256"}, {"sub": "PS256"}, {"exp": 1}, {"exp": 2**40}],
    ids=str,
)
def test_a_faulty_client_assertion_is_refused(keyed, changes):
    url, keys = keyed
    assert sign_in_with(url, "ES256", keys["ES256"], "ES256", **changes) == 401


def test_a_short_secret_cannot_be_guessed_at_speed_and_a_long_one_cannot_be_locked_out():
    secrets = {"short": "hush", "long": KEY}
    with protected(machines(*({"id": id_, "secret": key} for id_, key in secrets.items()), resource=RESOURCE)) as url:
        for client in secrets.items():
            assert ask_for_token(url, client).status_code == 200
            assert {ask_for_token(url, (client[0], str(guess))).status_code for guess in range(60)} == {401}
        assert refusal(ask_for_token(url, ("short", "hush"))) == (503, "temporarily_unavailable")
        assert ask_for_token(url, ("long", KEY)).status_code == 200


def test_a_right_secret_never_counts_as_a_guess(provider):
    """It has two spellings, and the other grant lists its ID with another secret."""
    users = enterprise(provider, clients=[{"id": "both", "secret": "hush"}])
    with protected(users, machines({"id": "both", "secret": "a+b/c="})) as url:
        assert {ask_for_token(url, ("both", "a+b/c=")).status_code for _ in range(62)} == {200}
