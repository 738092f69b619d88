from federation.testing import Harness
from pipeline import app


def test_a_run_that_fails_after_a_call_does_not_pay_for_it_again():
    harness = Harness(app, fail_after=["summary"])
    report = harness.run("NAME.jobs", {"text": "Invoice 7 is overdue"})
    job = report.on("NAME.jobs")[0]
    assert report.is_done
    assert (job.runs, job.calls) == (2, ["summary", "topic"])
