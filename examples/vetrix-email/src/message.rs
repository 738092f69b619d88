//! Builds the message for an email's row, from its text or from a template.

use std::time::SystemTime;

use lettre::{Message, message::header::ContentType};
use minijinja::{Environment, UndefinedBehavior};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use crate::config::{AppConfig, parse_mailbox};

#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "give subject and text, or template and data")]
pub enum Content {
    Written {
        subject: String,
        text: String,
    },
    Templated {
        template: String,
        #[serde(default)]
        data: Map<String, Value>,
    },
}

impl Content {
    fn render(self, config: &AppConfig) -> Result<(String, String), String> {
        let (name, data) = match self {
            Self::Written { subject, text } => return Ok((subject, text)),
            Self::Templated { template, data } => (template, data),
        };
        let template =
            config.templates.get(&name).ok_or(format!("there is no template {name:?}"))?;
        let mut engine = Environment::new();
        engine.set_auto_escape_callback(|_| minijinja::AutoEscape::None);
        engine.set_undefined_behavior(UndefinedBehavior::Strict);
        let render = |source: &str| {
            engine.render_named_str(&name, source, &data).map_err(|error| error.to_string())
        };
        Ok((render(&template.subject)?, render(&template.text)?))
    }
}

/// Builds the message. A row always gets the same Message-ID, so a mailbox can drop a second copy.
pub fn compose(
    config: &AppConfig,
    id: Uuid,
    to: &str,
    content: &Value,
    date: SystemTime,
) -> Result<Message, String> {
    let (subject, text) =
        Content::deserialize(content).map_err(|error| error.to_string())?.render(config)?;
    for (field, value) in [("to", to), ("subject", &subject)] {
        if value.contains(|c: char| c.is_control() && c != '\t') || value.len() > 900 {
            return Err(format!("{field} must be one line of at most 900 bytes"));
        }
    }
    let to = parse_mailbox(to).map_err(|error| format!("to is not an address: {error}"))?;
    Message::builder()
        .message_id(Some(format!("<{id}@{}>", config.from.email.domain())))
        .date(date)
        .from(config.from.clone())
        .to(to)
        .subject(subject)
        .header(ContentType::TEXT_PLAIN)
        .body(text)
        .map_err(|error| error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn composed(to: &str, content: Value) -> Result<String, String> {
        let message = compose(
            &AppConfig::parse("").unwrap(),
            Uuid::nil(),
            to,
            &content,
            SystemTime::UNIX_EPOCH,
        )?;
        Ok(String::from_utf8(message.formatted()).unwrap())
    }

    #[test]
    fn a_line_break_cannot_add_a_header() {
        let injection = "x\r\nBcc: thief@example.org";
        for (to, content) in [
            (&*format!("a@example.org{injection}"), json!({"subject": "s", "text": "t"})),
            ("a@example.org", json!({"subject": injection, "text": "t"})),
            ("a@example.org", json!({"template": "welcome", "data": {"name": injection}})),
        ] {
            assert!(composed(to, content).unwrap_err().contains("one line"));
        }
    }

    #[test]
    fn a_template_takes_its_data_as_text_and_needs_all_of_it() {
        let message = composed(
            "a@example.org",
            json!({"template": "welcome", "data": {"name": "{{ 6 * 7 }}"}}),
        )
        .unwrap();
        assert!(
            message.contains("Subject: Welcome, {{ 6 * 7 }}")
                && message.contains(&Uuid::nil().to_string())
        );
        assert!(
            composed("a@example.org", json!({"template": "welcome"}))
                .unwrap_err()
                .contains("undefined")
        );
    }
}
