//! The steps of an SMTP conversation, and the deadline of each.

use std::{fmt, time::Duration};

use lettre::transport::smtp;
use tokio::time::timeout;

use crate::config::AppConfig;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Greeting,
    StartTls,
    Login,
    Sender,
    Recipient,
    Data,
    /// The message and its final dot.
    Message,
}

impl Step {
    fn name(self) -> &'static str {
        match self {
            Self::Greeting => "the greeting",
            Self::StartTls => "STARTTLS",
            Self::Login => "the login",
            Self::Sender => "MAIL FROM",
            Self::Recipient => "RCPT TO",
            Self::Data => "DATA",
            Self::Message => "the end of the message",
        }
    }

    /// `smtp_timeout` if it is set, or else the time in RFC 5321, section 4.5.3.2.
    fn deadline(self, config: &AppConfig) -> Duration {
        config.smtp_timeout.unwrap_or(Duration::from_mins(match self {
            Self::Greeting | Self::Sender | Self::Recipient => 5,
            Self::StartTls | Self::Login | Self::Data => 2,
            // Three minutes to write it and ten for the reply. The server may be delivering
            // it meanwhile, so giving up sooner would send it twice.
            Self::Message => 3 + 10,
        }))
    }
}

/// Why one step of the conversation failed.
pub enum StepError {
    Failed(Step, smtp::Error),
    TimedOut(Step, Duration),
}

impl fmt::Display for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // This step includes connecting, so its name would mislead.
            Self::Failed(Step::Greeting, error) => error.fmt(f),
            Self::Failed(step, error) => write!(f, "{error} (at {})", step.name()),
            Self::TimedOut(step, limit) => {
                let limit = humantime::format_duration(*limit);
                write!(f, "the SMTP server did not answer within {limit} (at {})", step.name())
            }
        }
    }
}

/// Awaits one step until its deadline.
pub async fn run<T>(
    step: Step,
    config: &AppConfig,
    exchange: impl Future<Output = Result<T, smtp::Error>>,
) -> Result<T, StepError> {
    let limit = step.deadline(config);
    match timeout(limit, exchange).await {
        Ok(result) => result.map_err(|error| StepError::Failed(step, error)),
        Err(_) => Err(StepError::TimedOut(step, limit)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_awaited_as_long_as_rfc_5321_asks() {
        let config = AppConfig::parse("").unwrap();
        for (step, minutes) in [
            (Step::Greeting, 5),
            (Step::Sender, 5),
            (Step::Recipient, 5),
            (Step::Data, 2),
            (Step::Message, 10),
        ] {
            assert!(step.deadline(&config) >= Duration::from_mins(minutes), "{step:?}");
        }
    }
}
