//! Runs Tesseract and Poppler, and tells their faults from the document's.

use federation_sdk::{JobError, Program};
use tokio::process::Command;

pub enum Fault {
    /// The job can never succeed. The text follows the document's name.
    Job(String),
    Other(JobError),
}

impl From<JobError> for Fault {
    fn from(verdict: JobError) -> Self {
        Self::Other(verdict)
    }
}

/// What a tool printed, or what it complained of.
pub type Answer = Result<Vec<u8>, String>;

/// Runs the program and arguments of `command` to their end. Dropping this future kills it.
pub async fn run(command: &mut Command, input: &[u8]) -> Result<Answer, JobError> {
    let command = command.as_std();
    let name = command.get_program().display();
    // The fleet scales by workers, and Tesseract's own threads would only contend.
    let program = Program::new(command.get_program())
        .with_args(command.get_args())
        .with_env("OMP_THREAD_LIMIT", "1");
    let output = program.capture(input).await?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => Ok(match crate::damage::reported_in(&complaint) {
            Some(damage) => Err(damage.to_owned()),
            None => Ok(output.stdout),
        }),
        // Killed, perhaps for memory: another try may do.
        None => Err(format!("{name} ended with {}", output.status).into()),
        Some(126 | 127) => Err(JobError::unavailable(format!("cannot run {name}: {complaint}"))),
        Some(_) if complaint.contains("Failed loading language") => {
            Err(JobError::unavailable(&*complaint))
        }
        Some(_) => Ok(Err(complaint.lines().next().unwrap_or("no cause was given").to_owned())),
    }
}

/// A language, or several joined by `+`, that Tesseract has.
pub struct Language(String);

impl Language {
    /// Tesseract itself goes on without a language that it lacks, so it is asked first.
    pub async fn installed(wanted: Option<&str>) -> Result<Self, Fault> {
        let listed = run(Command::new("tesseract").arg("--list-langs"), &[]).await?;
        let listed = listed.map_err(|complaint| {
            JobError::unavailable(format!("tesseract is broken: {complaint}"))
        })?;
        let listed = String::from_utf8_lossy(&listed);
        let is_missing = |name: &&str| !listed.lines().skip(1).any(|line| line == *name);
        let wanted = wanted.map(str::trim).filter(|name| !name.is_empty());
        // `osd` finds a page's rotation.
        if let Some(name) =
            ["osd"].into_iter().chain(wanted.is_none().then_some("eng")).find(is_missing)
        {
            return Err(JobError::unavailable(format!(
                "tesseract lacks its {name} data: install tesseract-ocr-{name}"
            ))
            .into());
        }
        let wanted = wanted.unwrap_or("eng");
        match wanted.split('+').find(is_missing) {
            Some(name) => {
                Err(Fault::Job(format!("asks for language {name:?}, which is not installed")))
            }
            None => Ok(Self(wanted.to_owned())),
        }
    }

    /// Tesseract, set to find the page's rotation and to print its text.
    pub fn tesseract(&self, image: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("tesseract");
        command.arg(image).args(["stdout", "--psm", "1", "-l", &self.0, "-c", "page_separator="]);
        command
    }
}
