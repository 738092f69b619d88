//! The programs that `fedctl work` and `Program` run: their output, their
//! signals and their descendants.

use std::{
    fs::{self, File},
    io::{self, Read},
    process::{Command, Stdio},
};

use federation_sdk::{Program, Reason};
use federation_tests::*;
use rustix::process::{Pid, Signal, kill_process};

/// Starts five processes that each detach from the script in another way, and
/// waits until each has added its id to the file `$1`.
const ESCAPE: &str = r#"
    stay='echo $$ >> "$0"; exec sleep 600'
    : > "$1"
    sh -c "$stay" "$1" &
    timeout 600 sh -c "$stay" "$1" &
    setsid sh -c "$stay" "$1" &
    (setsid sh -c "trap '' TERM HUP; $stay" "$1" &)
    (env -i setsid sh -c "sh -c '$stay' $1 &" <&- >&- 2>&- &)
    until [ "$(wc -l < "$1")" = 5 ]; do sleep 0.02; done
"#;

async fn site_with_jobs(count: usize) -> Site {
    let site = Site::new().await;
    site.write("escape.sh", ESCAPE);
    site.publish_all(vec![Act::Succeed; count]).await;
    site
}

pub fn work(site: &Site, flags: &str, script: &str) -> Command {
    let mut command = site.command(&format!("fedctl work {QUEUE} {flags} -- sh -c"));
    command.arg(script);
    command
}

pub fn lines(site: &Site, file: &str) -> Vec<String> {
    fs::read_to_string(site.path(file)).unwrap_or_default().lines().map(Into::into).collect()
}

pub async fn until_lines(site: &Site, file: &str, count: usize) -> Vec<String> {
    until(&format!("{file} has {count} lines"), async || lines(site, file).len() >= count).await;
    lines(site, file)
}

/// The fields of `/proc/PID/stat` from the state on: parent, group, session, terminal.
fn stat(pid: &str) -> Option<Vec<String>> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(stat.rsplit_once(')')?.1.split_whitespace().map(Into::into).collect())
}

fn is_running(pid: &str) -> bool {
    stat(pid).is_some_and(|fields| fields[0] != "Z")
}

/// The process and all below it, parents first.
fn tree(root: &str) -> Vec<String> {
    let all = fs::read_dir("/proc").unwrap().flatten();
    let pids = all.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    let children =
        pids.map(|pid| pid.to_string()).filter(|pid| stat(pid).is_some_and(|it| it[1] == root));
    [root.to_owned()].into_iter().chain(children.flat_map(|child| tree(&child))).collect()
}

fn send(signal: Signal, pid: &str) {
    // The process may have ended since it was listed.
    let _ = kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal);
}

/// Processes that a test's script started. A test that fails does not leave them running.
struct Escaped(Vec<String>);

impl Escaped {
    async fn listed_in(site: &Site, file: &str) -> Self {
        Self(until_lines(site, file, 5).await)
    }

    fn running(&self) -> usize {
        self.0.iter().filter(|pid| is_running(pid)).count()
    }
}

impl Drop for Escaped {
    fn drop(&mut self) {
        self.0.iter().filter(|pid| is_running(pid)).for_each(|pid| send(Signal::KILL, pid));
    }
}

#[tokio::test]
async fn no_descendant_outlives_an_exit_a_kill_of_its_group_or_a_grace() {
    for (flags, ending) in
        [("", "exit 65"), ("--max-attempts 1", "kill -9 0"), ("--grace 0s", "sleep 600")]
    {
        let site = site_with_jobs(1).await;
        let worker =
            Process::start(&mut work(&site, flags, &format!("sh escape.sh pids; {ending}")));
        let escaped = Escaped::listed_in(&site, "pids").await;
        if flags.contains("grace") {
            worker.terminate();
            worker.ended().await.exits(0);
        } else {
            site.until_ready("drill.dlq", 1).await;
        }
        assert_eq!(escaped.running(), 0, "after {ending}");
    }
}

#[tokio::test]
async fn no_descendant_outlives_a_killed_worker() {
    let site = site_with_jobs(1).await;
    let mut worker = Process::start(&mut work(&site, "", "sh escape.sh pids; sleep 600"));
    let escaped = Escaped::listed_in(&site, "pids").await;
    let processes = tree(&worker.id().to_string());
    worker.kill();
    let are_gone = async || escaped.running() == 0 && !processes.iter().any(|pid| is_running(pid));
    until_within(std::time::Duration::from_secs(30), "all are gone", are_gone).await;
}

#[tokio::test]
async fn attempts_that_time_out_never_overlap_and_the_cause_ends_as_standard_error_does() {
    let site = site_with_jobs(1).await;
    // The lock is free only if the last attempt's `sleep` is dead.
    let script = "exec 9> lock; flock -n 9 && echo alone >> runs
        seq 5000 >&2; printf 'stuck on postgres://app:se/cret@db' >&2
        setsid timeout 20 sleep 20";
    let _worker =
        Process::start(&mut work(&site, "--timeout 1s --max-attempts 3 --backoff 1ms", script));
    site.until_ready("drill.dlq", 1).await;
    assert_eq!(lines(&site, "runs").len(), 3);
    let cause = site.dead(|job| job.error().to_owned()).await.remove(0);
    assert!(cause.starts_with("timed out after 1s: "), "{cause}");
    assert!(cause.ends_with("\n5000\nstuck on postgres://app:***@db"), "{cause}");
}

#[tokio::test]
async fn ending_one_run_spares_another_run_and_the_applications_own_children() {
    let site = site_with_jobs(0).await;
    let script =
        |name| format!("sh escape.sh {name}; until [ -e end-{name} ]; do sleep 0.02; done");
    let mut command = site.command("run-programs");
    let application = Process::start(command.args(["plain", "short", "long"].map(script)));
    let plain = Escaped::listed_in(&site, "plain").await;
    let short = Escaped::listed_in(&site, "short").await;
    let long = Escaped::listed_in(&site, "long").await;
    site.write("end-short", "");
    until("one run ends", async || application.output().contains("run:")).await;
    assert_eq!([&plain, &short, &long].map(Escaped::running), [5, 0, 5]);

    site.write("end-long", "");
    until("both runs end", async || application.output().matches("run:").count() == 2).await;
    assert_eq!([&plain, &long].map(Escaped::running), [5, 0]);
    site.write("end-plain", "");
    let ran = application.ended().await.exits(0);
    assert_eq!(ran.stdout, "run: exit status: 0\nrun: exit status: 0\nplain: exit status: 0\n");
}

#[tokio::test]
async fn a_program_has_a_session_of_its_own_and_nothing_of_the_workers_but_its_environment() {
    let site = site_with_jobs(1).await.with("SETTING", "a b");
    let script = r#"ls -l /proc/$$/fd | grep -c socket; echo "$SETTING"; cat /dev/stdin; echo $$ > pid; exec sleep 600"#;
    let worker = Process::start(&mut work(&site, "", script));
    let pid = until_lines(&site, "pid", 1).await.remove(0);
    assert_ne!(stat(&pid).unwrap()[3], stat(&worker.id().to_string()).unwrap()[3]);
    until("its output is passed on", async || worker.output().contains("succeed")).await;
    assert_eq!(worker.output(), "0\na b\n\"succeed\"\n");
}

#[tokio::test]
async fn a_killed_reaper_takes_its_program_along_and_the_worker_goes_on() {
    let site = site_with_jobs(2).await;
    let script = "echo $$ >> pids; kill -9 $PPID; exec sleep 600";
    let _worker = Process::start(&mut work(&site, "--max-attempts 1", script));
    site.until_ready("drill.dlq", 2).await;
    assert_has(
        &site.dead(|job| job.error().to_owned()).await[0],
        "fed-reaper, ended with signal: 9",
    );
    until("both are gone", async || !lines(&site, "pids").iter().any(|pid| is_running(pid))).await;
}

#[tokio::test]
async fn sigterm_to_the_worker_and_its_children_together_spends_no_attempt() {
    let site = site_with_jobs(1).await;
    // The program dies of the signal, or turns it into a status of its own.
    let traps = ["", "trap 'exit 1' TERM", "trap 'exit 65' TERM", ""];
    for (round, trap) in traps.into_iter().enumerate() {
        let script = format!("{trap}\nsleep 600 & echo $FED_ATTEMPT >> attempts; wait");
        let worker = Process::start(&mut work(&site, "--max-attempts 1", &script));
        until_lines(&site, "attempts", round + 1).await;
        let mut processes = tree(&worker.id().to_string());
        if round == 3 {
            // The worker is the last to get the signal.
            processes.rotate_left(1);
        }
        processes.iter().for_each(|pid| send(Signal::TERM, pid));
        worker.ended().await.exits(0);
        assert_eq!(site.count("drill.dlq").await.0, 0, "with {trap:?}");
    }
    assert_eq!(lines(&site, "attempts"), ["1"; 4]);
    site.until_ready(QUEUE, 1).await;
}

#[tokio::test]
async fn a_failure_that_the_workers_stop_did_not_cause_still_counts() {
    let site = site_with_jobs(2).await;
    let script = "[ -e first ] || { : > first; kill $$; }
        echo >> waiting; until [ -e go ]; do sleep 0.02; done; exit 1";
    let worker = Process::start(&mut work(&site, "--max-attempts 1", script));
    until_lines(&site, "waiting", 1).await;
    worker.terminate();
    worker.until_logged("stopping").await;
    site.write("go", "");
    worker.ended().await.exits(0);
    assert_eq!(site.dead(|job| job.reason()).await, [Reason::Exhausted; 2]);
}

#[tokio::test]
async fn good_jobs_succeed_when_the_workers_output_is_closed_full_or_unread() {
    let (_unread, stalled) = io::pipe().unwrap();
    let streams: [&dyn Fn() -> Stdio; 3] =
        [&|| io::pipe().unwrap().1.into(), &|| File::create("/dev/full").unwrap().into(), &|| {
            stalled.try_clone().unwrap().into()
        }];
    for stream in streams {
        let site = site_with_jobs(10).await;
        let script = "echo >> started; seq 100000 && seq 100000 >&2 && echo >> done";
        let mut command = work(&site, "--max-attempts 1", script);
        let worker = Process::writing_to(&mut command, stream(), stream());
        until_lines(&site, "started", 10).await;
        worker.terminate();
        worker.ended().await.exits(0);
        assert_eq!((lines(&site, "done").len(), site.count("drill.dlq").await.0), (10, 0));
    }
}

#[tokio::test]
async fn a_timeout_and_a_stop_work_while_nobody_reads_a_flood_of_output() {
    let site = site_with_jobs(1).await;
    let (_unread, stderr) = io::pipe().unwrap();
    let mut command =
        work(&site, "--timeout 2s --max-attempts 1", "echo $$ > pid; exec yes flood >&2");
    let worker = Process::writing_to(&mut command, Stdio::null(), stderr);
    let pid = until_lines(&site, "pid", 1).await.remove(0);
    let memory_before = worker.figure("VmRSS");
    site.until_ready("drill.dlq", 1).await;
    assert!(!is_running(&pid));
    assert!(worker.figure("VmHWM") < memory_before + 16 * 1024);
    worker.terminate();
    worker.ended().await.exits(0);
}

#[tokio::test]
async fn a_reader_that_is_slower_than_the_program_gets_all_its_output() {
    let site = site_with_jobs(1).await;
    let (mut reader, stdout) = io::pipe().unwrap();
    let mut command = work(&site, "", "echo > started; seq 1000000; printf end");
    let worker = Process::writing_to(&mut command, stdout, Stdio::null());
    // Reading in small pieces is what makes the reader slow.
    let reading = std::thread::spawn(move || {
        let (mut text, mut piece) = (Vec::<u8>::new(), [0; 16]);
        while let count @ 1.. = reader.read(&mut piece).unwrap() {
            text.extend(&piece[..count]);
        }
        text
    });
    until_lines(&site, "started", 1).await;
    worker.terminate();
    worker.ended().await.exits(0);
    let expected = (1..=1_000_000).map(|number| format!("{number}\n")).collect::<String>() + "end";
    assert!(reading.join().unwrap() == expected.as_bytes());
}

#[tokio::test]
async fn a_reader_that_trickles_does_not_make_a_good_job_time_out() {
    let site = site_with_jobs(1).await;
    let (mut reader, stdout) = io::pipe().unwrap();
    let script = "head -c 2500000 /dev/zero && echo > done";
    let mut command = work(&site, "--timeout 6s --max-attempts 1", script);
    let _worker = Process::writing_to(&mut command, stdout, Stdio::null());
    std::thread::spawn(move || {
        while reader.read_exact(&mut [0; 8192]).is_ok() {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    });
    let has_ended = async || site.path("done").exists() || site.count("drill.dlq").await.0 > 0;
    until("the job ends", has_ended).await;
    assert!(site.path("done").exists());
}

#[tokio::test]
async fn capture_works_without_a_reaper_and_with_more_than_a_pipe_holds() {
    let (folder, input) = (tempfile::tempdir().unwrap(), vec![b'x'; 3 << 20]);
    let program = Program::new("sh")
        .with_args(["-c", r#"tee copy /dev/stderr; printf "$LAST" >&2; exit 3"#])
        .with_env("LAST", "!")
        .with_current_dir(folder.path());
    let output = program.capture(&input).await.unwrap();
    assert!(output.stdout == input && fs::read(folder.path().join("copy")).unwrap() == input);
    assert_eq!((output.status.code(), output.stderr.len()), (Some(3), 64 << 10));
    assert_eq!(output.cause(), "x".repeat(1499) + "!");
}

#[tokio::test]
async fn a_program_that_cannot_be_started_holds_the_worker() {
    use std::os::unix::fs::PermissionsExt;
    let site = site_with_jobs(1).await;
    site.write("job.py", "#!/no/such/interpreter\n");
    fs::set_permissions(site.path("job.py"), fs::Permissions::from_mode(0o755)).unwrap();
    let worker = site.start("fedctl work drill.jobs --max-attempts 1 -- ./job.py");
    worker.until_logged("cannot run ./job.py: No such file").await;
    worker.until_logged("holding").await;
    assert_eq!(site.count("drill.dlq").await.0, 0);
}
