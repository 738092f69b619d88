//! The dead jobs that a request is about.

use federation_sdk::Domain;

use crate::{
    ops::dlq::Filter,
    text::shell_word,
    web::{
        failure::Failure,
        fields::Fields,
        links::{path, with_query},
    },
};

pub struct Scope {
    pub domain: Domain,
    pub filter: Filter,
}

impl Scope {
    pub fn parse(domain: &str, fields: &Fields) -> Result<Self, Failure> {
        let (group, batch) = (fields.filter("group")?, fields.filter("batch")?);
        let id = fields.filter("id")?.map(|id| id.parse()).transpose()?;
        Ok(Self { domain: domain.parse()?, filter: Filter { group, batch, id } })
    }

    /// The fields from which `parse` makes it.
    pub fn fields(&self) -> Vec<(&'static str, String)> {
        let Filter { group, batch, id } = self.filter.clone();
        let fields = [("group", group), ("batch", batch), ("id", id.map(|id| id.to_string()))];
        fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }

    /// The page that shows these jobs.
    pub fn page(&self) -> String {
        let Filter { group, batch, id } = self.filter.clone();
        match id {
            Some(id) => with_query(&path(&["jobs", &id.to_string()]), &[("batch", batch)]),
            None => with_query(
                &path(&["dead", self.domain.as_str()]),
                &[("group", group), ("batch", batch)],
            ),
        }
    }

    /// A command of `fedctl` for these jobs. `words` may end with flags.
    pub fn command(&self, words: &str) -> String {
        let (name, flags) = words.split_at(words.find(" --").unwrap_or(words.len()));
        let Filter { group, batch, id } = &self.filter;
        let mut command = format!("fedctl {name} {}", self.domain);
        command.extend(group.iter().map(|group| format!(" --group {}", shell_word(group))));
        command.extend(id.iter().map(|id| format!(" --id {id}")));
        command.extend(batch.iter().map(|batch| format!(" --batch={}", shell_word(batch))));
        command + flags
    }
}
