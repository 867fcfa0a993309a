"""Jobs on a real API server. No controller runs, so each test writes the status that one would."""

import json
import subprocess

import pytest
import requests
from harness import ending, eventually, free_port, running_polld, serving

TOKEN = "a-token-for-the-tests-only"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
SPEC = {"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}}}
TIME = "2026-01-01T00:00:00Z"


class Cluster:
    def __init__(self, url, authority):
        self.url, self.authority = url, authority
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.verify = str(authority)
        self.session.headers["Authorization"] = f"Bearer {TOKEN}"

    def call(self, method, path, **options):
        return self.session.request(method, self.url + path, timeout=30, **options)

    def set_status(self, name, *conditions, **status):
        status |= {"startTime": TIME, "conditions": [{"status": "True"} | each for each in conditions]}
        headers = {"Content-Type": "application/merge-patch+json"}
        reply = self.call("PATCH", f"{JOBS}/{name}/status", json={"status": status}, headers=headers)
        assert reply.ok, reply.text

    def complete(self, name):
        self.set_status(name, {"type": "SuccessCriteriaMet"}, {"type": "Complete"}, succeeded=1, completionTime=TIME)

    def job(self, token=TOKEN, **vars):
        return {"preset": "kubernetes-job", "base_url": self.url, "vars": {"token": token} | vars}


@pytest.fixture(scope="module")
def cluster(folder):
    (folder / "tokens.csv").write_text(f"{TOKEN},tests,1,system:masters\n")
    key = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=tests -keyout key.pem -out certificate.pem"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run(f"{key} {extensions}".split(), cwd=folder, check=True, capture_output=True)
    store_port, port = free_port(), free_port()
    store, peer = f"http://127.0.0.1:{store_port}", f"http://127.0.0.1:{free_port()}"
    etcd = (
        f"etcd --listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peer}"
        f" --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
    )
    api_server = (
        f"kube-apiserver --etcd-servers={store} --bind-address=127.0.0.1 --secure-port={port}"
        " --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24"
        " --tls-cert-file=certificate.pem --tls-private-key-file=key.pem --token-auth-file=tokens.csv"
        " --service-account-key-file=key.pem --service-account-signing-key-file=key.pem"
        " --service-account-issuer=https://issuer.invalid --disable-admission-plugins=ServiceAccount"
    )
    with serving(folder, store_port, *etcd.split()), serving(folder, port, *api_server.split()):
        started = Cluster(f"https://127.0.0.1:{port}", folder / "certificate.pem")
        eventually(lambda: started.call("GET", "/api/v1/namespaces/default").ok)
        yield started


@pytest.fixture(scope="module")
def polld(cluster, tmp_path_factory):
    with running_polld(tmp_path_factory.mktemp("polld"), f"--ca-file={cluster.authority}") as node:
        yield node


def start(polld, cluster, **vars):
    """Gives polld's id and the Job's name, once the Job has been polled."""
    job_id = polld.add(**cluster.job(**vars), submit={"json": {"spec": SPEC}})
    job = eventually(lambda: (job := polld.job(job_id)) and (job.get("attempts") or "error" in job) and job)
    assert "error" not in job, job
    return job_id, job["remote_id"]


def test_a_job_succeeds_once_it_is_complete(polld, cluster):
    job_id, name = start(polld, cluster)
    assert name == f"polld-{job_id}"
    cluster.set_status(name, {"type": "SuccessCriteriaMet"}, succeeded=1)
    eventually(lambda: polld.job(job_id)["progress"]["succeeded"])
    assert polld.job(job_id)["state"] == "polling"
    cluster.complete(name)
    job = polld.wait(job_id)
    assert (ending(job), job["output"]) == ("succeeded", {"succeeded": 1})


def test_a_job_fails_in_its_own_words(polld, cluster):
    job_id, name = start(polld, cluster)
    why = {"reason": "BackoffLimitExceeded", "message": "Too many tries"}
    cluster.set_status(name, {"type": "FailureTarget"} | why, {"type": "Failed"} | why, failed=7)
    job = polld.wait(job_id)
    assert (ending(job), job["error"]["message"]) == ("upstream_failed", "BackoffLimitExceeded: Too many tries")


def test_only_the_jobs_own_pods_are_listed(polld, cluster):
    job_id, name = start(polld, cluster, logs=True)
    labels = cluster.call("GET", f"{JOBS}/{name}").json()["spec"]["template"]["metadata"]["labels"]
    for metadata in ({"name": "ours", "labels": labels}, {"name": "another"}):
        assert cluster.call(
            "POST", "/api/v1/namespaces/default/pods", json=SPEC["template"] | {"metadata": metadata}
        ).ok
    cluster.complete(name)
    job = polld.wait(job_id)
    (pods,) = polld.parts(job)
    assert (ending(job), [pod["metadata"]["name"] for pod in json.loads(pods)["items"]]) == ("succeeded", ["ours"])


def test_a_cancel_deletes_the_job(polld, cluster):
    """Had its pods been orphaned, the Job would wait here for a controller."""
    job_id, name = start(polld, cluster)
    assert polld.cancel(job_id)["code"] == 200
    assert cluster.call("GET", f"{JOBS}/{name}").status_code == 404


def test_a_submit_that_is_sent_again_follows_the_job_of_its_first_try(polld, cluster):
    """The rule throws the first acceptance away, as if it had been lost."""
    lose = {"phases": ["submit"], "codes": [201], "then": "retry"}
    job_id = polld.add(**cluster.job(), submit={"json": {"spec": SPEC}}, rules=[lose])
    cluster.complete(eventually(lambda: polld.job(job_id).get("remote_id")))
    assert ending(polld.wait(job_id)) == "succeeded"


def test_refusals_are_quoted(polld, cluster):
    _, taken = start(polld, cluster)
    for fields, manifest, said in [
        (cluster.job(), {"metadata": {"name": taken}, "spec": SPEC}, "already exists"),
        (cluster.job(), {"spec": {}}, "Required value"),
        (cluster.job(namespace="absent"), {"spec": SPEC}, "not found"),
        (cluster.job(token="wrong"), {"spec": SPEC}, "Unauthorized"),
    ]:
        job = polld.run(**fields, submit={"json": manifest})
        assert (ending(job), job.get("outcome")) == ("http_error", None)
        assert said in job["error"]["message"]
