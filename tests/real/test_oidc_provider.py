"""OAuth2 credentials against oidc-provider, whose tokens last three seconds here."""

import pytest
from harness import SCRIPTS, ending, free_port, http, running_polld, serving


@pytest.fixture(scope="module")
def server(folder):
    port = free_port()
    with serving(folder, port, "node", SCRIPTS / "oauth.mjs", port) as url:
        yield url


def client(server, **fields):
    return {"token_url": f"{server}/token", "client_id": "polld", "client_secret": "the secret"} | fields


def consent(server):
    return http.get(f"{server}/api/consent").json()["refresh_token"]


def refusals(server):
    """Why the token endpoint has refused requests since the last call."""
    return http.get(f"{server}/api/refusals").json()


def test_a_job_outlives_its_tokens(polld, server):
    credential = polld.set_credential("machine", server, oauth2=client(server))
    assert ending(polld.run(credential=credential, poll={"url": f"{server}/api/jobs/long"})) == "succeeded"


def test_a_wrong_secret_ends_the_job_and_the_right_one_resumes_it(polld, server):
    credential = polld.set_credential("mistyped", server, oauth2=client(server, client_secret="wrong"))
    job = polld.run(credential=credential, poll={"url": f"{server}/api/jobs/resumed"})
    assert ending(job) == "credential_error"
    assert "invalid_client" in job["error"]["message"]

    polld.set_credential(credential, server, oauth2=client(server))
    polld.call("POST", f"/v1/jobs/{job['id']}/resume")
    assert ending(polld.wait(job["id"])) == "succeeded"


def test_an_unknown_refresh_token_ends_the_job(polld, server):
    credential = polld.set_credential("revoked", server, oauth2=client(server, refresh_token="unknown"))
    job = polld.run(credential=credential, poll={"url": f"{server}/api/jobs/revoked"})
    assert ending(job) == "credential_error"
    assert "invalid_grant" in job["error"]["message"]


def test_two_nodes_share_a_rotating_refresh_token(server, postgres, tmp_path_factory):
    """The provider revokes the whole grant if any refresh token is used twice."""

    def node():
        return running_polld(tmp_path_factory.mktemp("node"), *postgres)

    def add(polld, name):
        return polld.add(credential="user", upstream=name, poll={"url": f"{server}/api/jobs/{name}"})

    refusals(server)
    oauth2 = client(server, refresh_token=consent(server))
    with node() as first, node() as second:
        first.set_credential("user", server, oauth2=oauth2)
        job_ids = [add(polld, f"shared-{n}") for n, polld in enumerate([first, second] * 10)]
        assert [ending(first.wait(job_id)) for job_id in job_ids] == ["succeeded"] * 20

    with node() as restarted:
        # A deployment that stores its credentials again must not bring the spent token back.
        restarted.set_credential("user", server, oauth2=oauth2)
        assert ending(restarted.wait(add(restarted, "later"))) == "succeeded"
    assert refusals(server) == []
