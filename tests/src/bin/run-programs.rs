//! Runs each argument as a shell script, all at once, and prints each one's
//! status as it ends. The first is a plain child, and the others are [`Program`]s.

use std::process::Command;

use federation_sdk::Program;
use futures_util::future::join_all;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    Program::init();
    let scripts: Vec<_> = std::env::args().skip(1).collect();
    let mut plain = Command::new("sh").args(["-c", &scripts[0]]).spawn()?;
    let runs = scripts[1..].iter().map(async |script| {
        match Program::new("sh").with_args(["-c", script]).run(&[]).await {
            Ok(output) => println!("run: {}", output.status),
            Err(error) => println!("run: {error}"),
        }
    });
    join_all(runs).await;
    println!("plain: {}", plain.wait()?);
    Ok(())
}
