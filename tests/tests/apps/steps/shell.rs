use federation_tests::*;
use serde_json::{Value, json};

use crate::{batch_site::assert_fields, shell_site::ShellSite};

async fn first_id(it: &ShellSite) -> String {
    it.select("SELECT id FROM federation.job_status LIMIT 1").await
}

async fn spend(it: &ShellSite) -> Value {
    it.site.fedctl("batch spend b --json").await.exits(0).json()["steps"].take()
}

#[tokio::test]
async fn eight_large_steps_that_are_killed_in_the_sixth_pay_for_nine_calls() {
    let it = ShellSite::new().await;
    it.submit([1], "").await;
    it.site.write(
        "model",
        r#"echo $1 $FED_IDEMPOTENCY_KEY >> bill; fedctl emit cost 0.1; fedctl emit usage tokens 5
           [ $1 != 6 ] || until [ -e go ]; do sleep 0.05; done
           head -c 100000 /dev/urandom | tee made$1"#,
    );
    let script = "for n in 1 2 3 4 5 6 7 8; do
        fedctl emit step ask --input $n -- sh model $n > got || exit; cmp got made$n || exit 65
    done";
    let mut worker = it.work(QUEUE, script);
    until("the sixth is called", async || it.lines("bill").len() == 6).await;
    worker.kill();
    it.database.lapse_leases().await;
    let _worker = it.work(QUEUE, script);
    until("the sixth is called again", async || it.lines("bill").len() == 7).await;
    it.raise("go");
    assert_fields(&it.wait(0).await, json!({"done": 1, "cost": 0.8}));
    let bill = it.lines("bill");
    assert!(bill.len() == 9 && bill[5] == bill[6], "{bill:?}");
    assert_fields(
        &spend(&it).await[0],
        json!({"step": "ask", "calls": 8, "reused": 5, "usage": {"tokens": 40}}),
    );
}

#[tokio::test]
async fn a_failed_or_killed_command_stores_its_cost_and_no_value() {
    let it = ShellSite::new().await;
    it.submit([1], "").await;
    let script = r#"text=$(fedctl emit step ask -- sh -c 'fedctl emit cost 1; printf "é $FED_ATTEMPT"
            case $FED_ATTEMPT in 1) exit 3;; 2) kill -KILL $PPID;; esac') || { echo $? >> statuses; exit 1; }
        fedctl emit result "\"$text\"""#;
    let _worker = it.work("drill.jobs --backoff 1ms", script);
    it.wait(0).await;
    assert_eq!(it.lines("statuses"), ["3", "137"]);
    assert_eq!(it.site.fedctl("batch results b").await.json()["result"], "é 3");
    assert_fields(
        &spend(&it).await[0],
        json!({"calls": 3, "failed": 2, "cost": 3.0, "wasted": 2.0}),
    );
}

#[tokio::test]
async fn equal_steps_at_once_make_one_call_in_a_job_and_with_the_cache_in_many() {
    let it = ShellSite::new().await;
    it.submit(1..=4, "").await;
    let script =
        "for n in 1 2 3; do fedctl emit step own -- sh -c 'echo >> own; sleep 0.3' & done; wait
        fedctl emit step shared --input x --cache-for 1h -- sh -c 'echo >> shared; sleep 0.3'";
    let _worker = it.work("drill.jobs --slots 4", script);
    it.wait(0).await;
    assert_eq!((it.lines("own").len(), it.lines("shared").len()), (4, 1));
}

#[tokio::test]
async fn a_script_does_not_get_past_a_wait_even_if_it_ignores_the_status() {
    let it = ShellSite::new().await;
    it.submit([1], "").await;
    let script = r#"fedctl emit sleep rest 100ms
        late=$(fedctl emit wait late --timeout 100ms)
        answer=$(fedctl emit wait review)
        echo "[$late] $answer $FED_ATTEMPT" >> answers"#;
    let _worker = it.work(QUEUE, script);
    let id = first_id(&it).await;
    until("it waits", async || {
        it.site.fedctl(&format!("job {id}")).await.stdout.contains("signal \"review\"")
    })
    .await;
    it.site.fedctl(&format!("signal {id} review 1.000000000000000000010")).await.exits(0);
    it.wait(0).await;
    assert_eq!(it.lines("answers"), ["[] 1.000000000000000000010 1"]);
}

#[tokio::test]
async fn a_wrong_step_gets_its_cause() {
    let it = ShellSite::new().await;
    let cases = [
        ("fedctl emit step '' -- true", 65, "1 to 200 bytes"),
        ("fedctl emit step a -- head -c 5000000 /dev/zero", 65, "over the limit of 4 MiB"),
        ("fedctl emit step b -- no-such-program", 127, "cannot run no-such-program"),
        ("fedctl emit step c -- fedctl emit wait s", 65, "cannot be inside a step"),
        ("fedctl emit step d -- echo 1; fedctl emit step d -- echo 2", 65, "give each its --input"),
        ("for p in 1 2; do echo $p | fedctl emit step g -- cat; done", 65, "give each its --input"),
        (
            "for p in 1 2; do fedctl emit step h --input '' -- echo $p; done",
            65,
            "give each its --input",
        ),
        ("fedctl emit step e --cache-for 1h -- true", 2, "--input"),
        ("fedctl emit step f -- fedctl emit cost inf", 2, "a cost is a number"),
        ("fedctl emit usage tokens 1", 1, "belongs to a step"),
    ];
    it.submit([1], "").await;
    let each = cases
        .iter()
        .zip(0..)
        .map(|((command, ..), n)| format!("({command}) 2> said{n}; echo $? >> statuses\n"));
    let _worker = it.work(QUEUE, &each.collect::<String>());
    it.wait(0).await;
    for (n, (command, status, cause)) in cases.into_iter().enumerate() {
        assert_has(&it.lines(&format!("said{n}")).concat(), cause);
        assert_eq!(it.lines("statuses")[n], status.to_string(), "{command}");
    }
}

#[tokio::test]
async fn a_persistent_program_runs_steps_and_waits_over_the_socket() {
    let it = ShellSite::new().await;
    it.submit([1], "").await;
    let program = r#"
import json, os, socket
stream = socket.socket(socket.AF_UNIX); stream.connect(os.environ["FED_SOCKET"]); stream = stream.makefile("rw")
def ask(op, **fields):
    print(json.dumps({"v": 1, "op": op, **fields}), file=stream, flush=True)
    return json.loads(stream.readline())
while job := ask("next")["job"]:
    run = job["run"]
    step = ask("step", run=run, name="a", input={"n": 1.0})
    if key := step.get("idempotency_key"):
        ask("add_cost", run=run, step=key, amount=1)
        for op, fields in [("set_result", {"result": 1}), ("sleep", {"name": "s", "duration_ms": 1})]:
            assert ask(op, run=run, **fields)["error"]["code"] == "dead_letter"
        step = ask("finish_step", run=run, value=None)
    ask("set_result", run=run, result=[step, ask("wait", run=run, name="s", timeout_ms=50)])
    ask("step", run=run, name="left open")
    ask("finish", run=run, verdict="done")
"#;
    let _worker = Process::start(
        it.site.command("fedctl work drill.jobs --persistent -- python3 -c").arg(program),
    );
    assert_eq!(it.wait(0).await["cost"], 1.0);
    let result = it.site.fedctl("batch results b").await.json()["result"].take();
    assert_eq!(result, json!([{"value": null}, {"timed_out": true, "value": null}]));
    assert_fields(&spend(&it).await[0], json!({"calls": 1, "reused": 1}));
}

#[tokio::test]
async fn sleeps_and_checkpoints_end_whether_or_not_the_script_resumes() {
    let it = ShellSite::new().await;
    it.submit([1, 2], "").await;
    let script = r#"if [ $job = 1 ]; then fedctl emit checkpoint $(date +%N | sed 's/^0*//'); fedctl emit sleep a 50ms; exit; fi
        turn=$(fedctl emit checkpoint)
        while [ ${turn:=0} -lt 3 ]; do fedctl emit sleep a 1s; turn=$((turn + 1)); fedctl emit checkpoint $turn; done"#;
    let _worker = it.work(QUEUE, script);
    it.wait(0).await;
    assert_eq!(["1", "2"].map(|job| it.ran(QUEUE).iter().filter(|it| *it == job).count()), [2, 4]);
}

#[tokio::test]
async fn a_cancelled_command_can_still_report_its_cost() {
    let it = ShellSite::new().await;
    it.submit([1], "").await;
    it.site.write("model", "trap 'sleep 0.3; fedctl emit cost 7; exit 1' TERM; touch begun; sleep 100 > /dev/null & wait");
    let _worker = it.work(QUEUE, "exec fedctl emit step a -- sh model");
    until("it has begun", async || it.site.path("begun").exists()).await;
    it.site.fedctl("batch cancel b --yes").await.exits(0);
    until("it has ended", async || it.status().await["running"] == 0).await;
    assert_fields(&spend(&it).await[0], json!({"step": "a", "wasted": 7.0}));
}
