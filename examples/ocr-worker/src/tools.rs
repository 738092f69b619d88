//! Runs Tesseract and Poppler, and tells a bad document from a tool that is out of order.

use federation_sdk::{JobError, Program};
use tokio::process::Command;

pub enum Fault {
    /// The job can never succeed. The text is a phrase to follow the document's name,
    /// such as `is not a file`.
    Job(String),
    /// The job may succeed later.
    Other(JobError),
}

impl From<JobError> for Fault {
    fn from(error: JobError) -> Self {
        Self::Other(error)
    }
}

/// A tool's standard output, or its error message if it could not read its input.
pub type ToolResult = Result<Vec<u8>, String>;

/// Runs the program and arguments of `command` to their end. Dropping this future kills it.
pub async fn run(command: &mut Command, input: &[u8]) -> Result<ToolResult, JobError> {
    let command = command.as_std();
    let name = command.get_program().display();
    // Each core runs a worker of its own, so Tesseract's threads would only compete.
    let program = Program::new(command.get_program())
        .with_args(command.get_args())
        .with_env("OMP_THREAD_LIMIT", "1");
    let output = program.capture(input).await?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    match output.status.code() {
        Some(0) => Ok(match crate::damage::reported_in(&stderr) {
            Some(damage) => Err(damage.to_owned()),
            None => Ok(output.stdout),
        }),
        // A signal ended the tool, perhaps for lack of memory, so the job is retried.
        None => Err(format!("{name} ended with {}", output.status).into()),
        Some(126 | 127) => Err(JobError::unavailable(format!("cannot run {name}: {stderr}"))),
        Some(_) if stderr.contains("Failed loading language") => {
            Err(JobError::unavailable(&*stderr))
        }
        Some(_) => Ok(Err(stderr.lines().next().unwrap_or("no cause was given").to_owned())),
    }
}

/// A language, or several joined by `+`, that Tesseract has.
pub struct Language(String);

impl Language {
    /// Checks the language against Tesseract's list, since Tesseract itself skips a
    /// missing language and exits 0.
    pub async fn installed(wanted: Option<&str>) -> Result<Self, Fault> {
        let listed = run(Command::new("tesseract").arg("--list-langs"), &[]).await?;
        let listed = listed
            .map_err(|stderr| JobError::unavailable(format!("tesseract is broken: {stderr}")))?;
        let listed = String::from_utf8_lossy(&listed);
        let is_missing = |name: &&str| !listed.lines().skip(1).any(|line| line == *name);
        let wanted = wanted.map(str::trim).filter(|name| !name.is_empty());
        // Tesseract needs its `osd` data to find a page's rotation.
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

    /// A Tesseract command that is set to find the page's rotation and to print its text.
    pub fn tesseract(&self, image: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("tesseract");
        command.arg(image).args(["stdout", "--psm", "1", "-l", &self.0, "-c", "page_separator="]);
        command
    }
}

/// The fault for a tool's error message about the document.
pub fn broken(message: String) -> Fault {
    match message.contains("Incorrect password") {
        true => Fault::Job("is encrypted, and needs a password".into()),
        false => Fault::Job(format!("is broken: {message}")),
    }
}
