//! Decides whether a refusal is about one email, or would meet every email.

use lettre::address::Envelope;

use super::step::{Step, StepError};

/// Reply codes about the session: the server is closing or throttling, or wants a login or TLS.
const ACCOUNT_REPLY_CODES: [u16; 6] = [421, 454, 530, 534, 535, 538];

/// Enhanced status codes (RFC 3463) without their first digit: a bad sender, a server that
/// is full or not accepting, congestion (used for sending quotas), and a refused account.
const ACCOUNT_STATUS_CODES: [&str; 12] =
    ["1.7", "1.8", "3.1", "3.2", "4.5", "7.8", "7.9", "7.11", "7.13", "7.25", "7.26", "7.27"];

/// Postfix, Exim and Exchange refuse a sender or an account only after the recipient is
/// named, and with general codes. These words tell such a refusal from a bad recipient.
const ACCOUNT_PHRASES: [&str; 11] = [
    "sender address rejected",
    "sender verify failed",
    "client host rejected",
    "helo command rejected",
    "relay access denied",
    "relay not permitted",
    "relaying denied",
    "sending limit",
    "sending quota",
    "submissionquotaexceeded",
    "sendasdenied",
];

pub enum Failure {
    /// The server will never take this email.
    Permanent(String),
    /// The server may take this email later.
    Transient(String),
    /// The server is down or refuses our account, whatever the email.
    Outage(String),
}

impl Failure {
    pub(super) fn classify(error: &StepError, envelope: &Envelope) -> Self {
        let cause = error.to_string();
        match error {
            // The server knows only the sender so far, and every email has the same one.
            StepError::Failed(Step::Sender, _) | StepError::TimedOut(Step::Sender, _) => {
                Self::Outage(cause)
            }
            StepError::Failed(_, error) => match error.status().map(u16::from) {
                Some(code) if is_about_account(code, &cause, envelope) => Self::Outage(cause),
                Some(500..) => Self::Permanent(cause),
                _ => Self::Transient(cause),
            },
            StepError::TimedOut(..) => Self::Transient(cause),
        }
    }
}

fn is_about_account(code: u16, reply: &str, envelope: &Envelope) -> bool {
    let reply = reply.to_lowercase();
    let recipients = || envelope.to().iter().map(|to| to.to_string().to_lowercase());
    let names_only_sender =
        envelope.from().is_some_and(|from| reply.contains(&from.to_string().to_lowercase()))
            && !recipients().any(|to| reply.contains(&to));
    // A reply may quote the recipient, whose address must not be able to hold the queue.
    let words = recipients().fold(reply.clone(), |reply, to| reply.replace(&to, ""));
    let status = words.split(' ').find_map(|word| word.strip_prefix(['4', '5'])?.strip_prefix('.'));
    ACCOUNT_REPLY_CODES.contains(&code)
        || status.is_some_and(|status| ACCOUNT_STATUS_CODES.contains(&status))
        || ACCOUNT_PHRASES.iter().any(|phrase| words.contains(phrase))
        || names_only_sender
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn holds_the_queue(reply: &str, to: &str) -> bool {
        let from = "noreply@example.org".parse().ok();
        let envelope = Envelope::new(from, vec![to.parse().unwrap()]).unwrap();
        is_about_account(reply[..3].parse().unwrap(), reply, &envelope)
    }

    #[test]
    fn a_refusal_of_the_account_is_told_from_a_refusal_of_one_email() {
        for reply in [
            "550 5.4.5 over the daily limit",
            "454 throttled",
            "421 4.3.0 closing",
            "530 5.7.0 log in first",
            "550 5.1.8 unknown domain",
            "553 5.7.1 <noreply@example.org>: Sender address rejected: not yours",
            "554 5.7.1 <pat@example.com>: Relay access denied",
            "554 not verified: NoReply@example.org",
            "554 5.2.0 SubmissionQuotaExceededException",
        ] {
            assert!(holds_the_queue(reply, "pat@example.com"), "{reply}");
        }
        for reply in [
            "550 5.1.1 <pat@example.com>: no such user",
            "552 5.2.2 the mailbox is over its quota",
            "552 5.3.4 too large",
            "554 5.7.1 looks like spam",
            "550 5.1.10 the domain takes no mail",
            "550 pat@example.com takes no mail from noreply@example.org",
            "451 4.7.1 greylisted",
        ] {
            assert!(!holds_the_queue(reply, "pat@example.com"), "{reply}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]
        #[test]
        fn a_recipient_that_is_quoted_in_the_reply_cannot_hold_the_queue(
            to in "[a-zA-Z]{0,2}(SendAsDenied|noreply|5[.]4[.]5|reply)@example[.](org|com|org[.]uk)"
        ) {
            let reply = format!("550 {to} is unknown");
            prop_assert!(!holds_the_queue(&reply, &to));
        }
    }
}
