import polld
import pytest
from servers import KEY, relay, until


def waiting(mock, count):
    return [{"poll": {"url": mock.url}, "strategy": {"initial_delay": 500}, "metadata": n} for n in range(count)]


def test_each_refused_job_is_named_and_the_others_are_kept(polld_client, mock):
    jobs = waiting(mock, 1100)
    jobs[3]["kind"] = 5
    jobs[1050]["pol"] = {}
    jobs[1060]["submit"] = {"url": mock.url, "text": "x" * 17 * 2**20}
    with pytest.raises(polld.BatchError, match="Job 1050 was refused") as raised:
        polld_client.submit_many(iter(jobs), defaults={"labels": {"a": "b"}})
    fields = {index: error.field or error.code for index, error in raised.value.refused.items()}
    assert fields == {3: "jobs[3].kind", 1050: "jobs[1050].pol", 1060: "too_large"}
    assert [job.metadata for job in raised.value.jobs] == [n for n in range(1100) if n not in fields]
    assert set(polld_client.jobs(label="a:b")) == set(raised.value.jobs)


def test_a_job_that_is_not_json_stops_all_before_any_is_sent(polld_client, mock):
    with pytest.raises(TypeError, match="bytes"):
        polld_client.submit_many([*waiting(mock, 1001), {"metadata": b""}])
    assert polld_client.summary().total == 0 and polld_client.submit_many([]) == []


def test_jobs_that_got_no_answer_can_be_sent_again(server, mock):
    proxy = relay(server.url, lambda request: b'"metadata":1000' in request.body)
    with proxy, pytest.raises(polld.BatchError) as raised:
        polld.Client(proxy.url, retry_for=0).submit_many(waiting(mock, 1005))
    client = polld.Client(server.url, KEY)
    assert (len(raised.value.jobs), len(client.submit_many(raised.value.unsent))) == (1000, 5)
    assert client.summary().total == 1005


def test_each_job_comes_once_and_none_is_polled(server, mock):
    client = polld.Client(server.url, KEY)
    early = client.submit_and_wait(mock.job("/early", "done"))
    jobs = client.submit_many(waiting(mock, 600))
    with relay(server.url) as proxy:
        endings = polld.Client(proxy.url).as_completed([*jobs, early.id, *jobs[:9]])
        assert next(endings) == early
        client.cancel_jobs(state="active")
        assert sorted(job.metadata for job in endings) == list(range(600))
        assert len(proxy.requests) < 20


def test_a_resumed_job_comes_at_its_new_ending(polld_client, mock):
    job = polld_client.wait_for_job(polld_client.submit(mock.job("/job", "running", strategy={"max_attempts": 1})))
    polld_client.resume(job, strategy={"max_attempts": 1000})
    with pytest.raises(TimeoutError):
        next(polld_client.as_completed([job], timeout=0.2))
    mock.on("/job", {"status": "done"})
    assert [(job.run, job.state) for job in polld_client.as_completed([job])] == [(2, "succeeded")]


def test_a_wait_goes_on_after_its_cursor_has_expired(mock):
    with polld.local(None, ["--retention", "1"]) as client:
        first, last, other = client.submit_many(waiting(mock, 3))
        endings = client.as_completed([client.cancel(first), last])
        assert next(endings) == first
        client.cancel(other)
        until(lambda: not list(client.events()))
        client.cancel(last)
        assert list(endings) == [last]
