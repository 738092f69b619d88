from federation.testing import Harness
from pipeline import app


def test_a_run_that_fails_after_a_call_does_not_pay_for_it_again():
    report = Harness(app, fail_after=["extract"]).run("docs.split", {"text": "A b c d\f \fE\f"})
    assert report.on("docs.assemble")[0].result == {"titles": ["A b c", "E"], "unread": 1}
    first, blank, _ = report.on("docs.read")
    assert (first.runs, first.calls) == (2, ["embed", "extract"])
    assert blank.error == "page 2 is blank"
    assert report.cost == 0.52
