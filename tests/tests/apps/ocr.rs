use std::{
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    time::Duration,
};

use federation_sdk::internal::dev::{free_port, listens};
use federation_tests::*;
use serde_json::{Value, json};

fn sample(name: &str) -> std::path::PathBuf {
    project_file("examples/ocr-worker/samples").join(name)
}

async fn publish(site: &Site, name: &str) {
    site.write("job.jsonl", json!({"path": sample(name)}).to_string());
    site.fedctl("publish ocr.jobs job.jsonl").await.exits(0);
}

/// The site with the real renderer, except that it stalls on page 3.
fn stalling_on_page_3(site: &Site) -> Site {
    let path = std::env::var("PATH").unwrap();
    site.write("pdftoppm", format!("#!/bin/sh\nPATH='{path}'\ncase \"$*\" in *'-f 3'*) echo $$ >stalled; sleep 600;; esac\nexec pdftoppm \"$@\"\n"));
    std::fs::set_permissions(site.path("pdftoppm"), PermissionsExt::from_mode(0o755)).unwrap();
    site.with("PATH", &format!("{}:{path}", site.path("").display()))
}

#[tokio::test]
async fn a_worker_killed_on_page_3_does_not_read_pages_1_and_2_again() {
    let (site, _database) = crate::site_with_ledger(&["ocr.jobs"]).await;
    publish(&site, "handbook.pdf").await;
    let mut first = stalling_on_page_3(&site).start("ocr-worker");
    let stalled = || std::fs::read_to_string(site.path("stalled")).unwrap_or_default();
    until("it is on page 3", async || stalled().ends_with('\n')).await;
    first.kill();
    let stat = format!("/proc/{}/stat", stalled().trim());
    until("its child is gone", async || {
        std::fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z "))
    })
    .await;

    let second = site.start("ocr-worker");
    second.until_logged("job done").await;
    assert_eq!(
        [1, 2, 3, 4].map(|page| second.log().contains(&format!("page={page}"))),
        [false, false, true, true]
    );
    let files =
        std::fs::read_dir(site.path("ocr-output")).unwrap().map(|file| file.unwrap().path());
    let text: String = files.flat_map(std::fs::read_to_string).collect();
    assert!(
        text.split('\x0c')
            .zip(["first", "second", "third", "fourth"])
            .filter(|(page, word)| page.contains(word))
            .count()
            == 4
    );
}

#[tokio::test]
async fn a_missing_tesseract_is_an_outage() {
    let site = Site::on(Broker::shared(), Queues::Quorum, &["ocr.jobs"]).await;
    publish(&site, "receipt.jpg").await;
    let worker = site.with("PATH", "/nowhere").start("ocr-worker");
    worker.until_logged("cannot run tesseract").await;
    assert!(worker.log().contains("holding") && site.count("ocr.dlq").await.0 == 0);
}

#[tokio::test]
async fn a_scan_uploaded_with_curl_comes_back_as_text() {
    let (site, port) =
        (Site::on(Broker::shared(), Queues::Quorum, &["ocr.jobs"]).await, free_port().unwrap());
    let _programs = [
        site.start("ocr-worker"),
        site.start(&format!("ocr-worker serve --listen 127.0.0.1:{port} --max-upload-mib 1")),
    ];
    until("it listens", async || listens(port)).await;
    let curl = async |path: &str, arguments: &[&str]| {
        let mut curl = site.program("curl");
        curl.args(["-s", "-w", "%{stderr}%{http_code}", &format!("http://127.0.0.1:{port}{path}")])
            .args(arguments);
        let Ran { stdout, stderr, .. } = Process::start(&mut curl).ended().await;
        (stderr, stdout)
    };
    let scan = std::fs::read(sample("receipt.jpg")).unwrap();
    site.write("scan", &scan);
    site.write("huge", scan.repeat(60));
    site.write("cut", &scan[..2000]);
    for (upload, ending, words) in [
        (["-F", "file=@scan;filename=../../escaped"], "200", "twelve boxes"),
        (["--data-binary", "@scan"], "200", "twelve boxes"),
        (["-F", "file=@cut"], "422", "is broken"),
    ] {
        let (status, reply) = curl("/jobs", &upload).await;
        assert_eq!(status, "202", "{reply}");
        let path = format!(
            "/jobs/{}",
            serde_json::from_str::<Value>(&reply).unwrap()["id"].as_str().unwrap()
        );
        until("it has been read", async || curl(&path, &[]).await.0 == ending).await;
        assert_has(&curl(&path, &[]).await.1, words);
    }
    assert_eq!(curl("/jobs", &["-F", "file=@huge"]).await.0, "413");
    assert_eq!(curl("/jobs", &["-F", "file=@definitions.json;type=image/png"]).await.0, "415");
    assert_eq!(curl("/jobs/..%2Fscan", &[]).await.0, "404");
    site.delete("queues/{}/ocr.jobs").await;
    assert_eq!(curl("/jobs", &["-F", "file=@scan"]).await.0, "503");
    assert_eq!(std::fs::read_dir(site.path("ocr-uploads")).unwrap().count(), 3);
}

async fn start_front_end() -> (Site, Process, u16) {
    let site = Site::on(Broker::shared(), Queues::Quorum, &["ocr.jobs"]).await;
    let port = free_port().unwrap();
    let server = site.start(&format!("ocr-worker serve --listen 127.0.0.1:{port}"));
    until("it listens", async || listens(port)).await;
    (site, server, port)
}

/// Sends the start of a request, and leaves the connection open.
fn begin_request(port: u16, start: &str) -> TcpStream {
    let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
    client.set_read_timeout(Some(Duration::from_secs(15))).unwrap();
    // The server may refuse the request before all of this is written.
    let _ = client.write_all(start.as_bytes());
    client
}

fn read_reply(mut client: TcpStream) -> String {
    let mut reply = [0; 1024];
    let length = client.read(&mut reply).expect("the server does not answer");
    String::from_utf8_lossy(&reply[..length]).into_owned()
}

#[tokio::test]
async fn half_a_request_does_not_keep_the_front_end_from_stopping() {
    let (_site, server, port) = start_front_end().await;
    let _half = begin_request(port, "POST /jobs HT");
    // Connections are accepted in order, so this reply shows that the first one is too.
    assert_has(&read_reply(begin_request(port, "GET /jobs/1 HTTP/1.1\r\n\r\n")), "404");
    server.terminate();
    server.ended().await.exits(0);
}

#[tokio::test]
async fn an_oversized_part_of_a_form_is_refused_before_it_has_all_arrived() {
    let (_site, _server, port) = start_front_end().await;
    let head = "POST /jobs HTTP/1.1\r\nContent-Length: 60000000\r\n\
                Content-Type: multipart/form-data; boundary=b\r\n\r\n";
    for (start, length, cause) in [
        ("--b\r\nContent-Disposition: form-data; name=language\r\n\r\n", 1000, "too long"),
        ("--b\r\nContent-Disposition: form-data; name=", 3_000_000, "besides its file"),
        ("", 3_000_000, "besides its file"),
    ] {
        let request = format!("{head}{start}{}", "a".repeat(length));
        assert_has(&read_reply(begin_request(port, &request)), cause);
    }
}

#[tokio::test]
async fn with_a_database_a_caller_follows_a_scan_page_by_page_and_cancels_it() {
    let ((site, _database), port) =
        (crate::site_with_ledger(&["ocr.jobs"]).await, free_port().unwrap());
    let _programs = [
        stalling_on_page_3(&site).start("ocr-worker"),
        site.start(&format!("ocr-worker serve --listen 127.0.0.1:{port}")),
    ];
    until("it listens", async || listens(port)).await;
    let jobs = format!("http://127.0.0.1:{port}/jobs");
    let upload = async |name| {
        let reply = http().post(&jobs).body(std::fs::read(sample(name)).unwrap()).send().await;
        format!("{jobs}/{}", reply.unwrap().json::<Value>().await.unwrap()["id"].as_str().unwrap())
    };
    let get = async |url: &str| http().get(url).send().await.unwrap();
    let status =
        async |job: &str| get(&format!("{job}/status")).await.json::<Value>().await.unwrap();
    let cancel = async |job: &str| http().delete(job).send().await.unwrap().status();

    let (long, short) = (upload("handbook.pdf").await, upload("receipt.jpg").await);
    until("two pages are read", async || status(&long).await["pages_read"] == 2).await;
    assert_eq!(status(&long).await["pages"], 4);
    assert_eq!(get(&long).await.status(), 202);
    assert!(cancel(&long).await.is_success());
    until("the next scan is read", async || status(&short).await["state"] == "done").await;
    assert_eq!(status(&long).await["state"], "cancelled");
    assert_eq!(get(&long).await.status(), 410);
    assert_has(&get(&short).await.text().await.unwrap(), "twelve boxes");
    assert_eq!(status(&short).await["pages_read"], 1);
    assert_eq!(cancel(&short).await, 409);
    assert_eq!(cancel(&format!("{jobs}/{}", uuid::Uuid::now_v7())).await, 404);
}
