//! Sets of record numbers, for reporting a publish and for resuming it.

use std::{collections::BTreeMap, fmt, str::FromStr};

/// A set of record numbers, written as `1-500,503`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Ranges {
    /// Maps the first number of each run to its last. Runs that touch or overlap are merged.
    runs: BTreeMap<u64, u64>,
}

impl Ranges {
    pub fn add(&mut self, number: u64) {
        self.add_run(number, number);
    }

    fn add_run(&mut self, mut first: u64, mut last: u64) {
        while let Some((&start, &end)) = self.runs.range(..=last.saturating_add(1)).next_back()
            && end.saturating_add(1) >= first
        {
            self.runs.remove(&start);
            (first, last) = (first.min(start), last.max(end));
        }
        self.runs.insert(first, last);
    }

    pub fn contains(&self, number: u64) -> bool {
        self.runs.range(..=number).next_back().is_some_and(|(_, last)| number <= *last)
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// How many of the numbers from 1 to `end` are in the set.
    pub fn count_to(&self, end: u64) -> u64 {
        self.runs.range(..=end).map(|(first, last)| end.min(*last) - first + 1).sum()
    }
}

impl FromStr for Ranges {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut ranges = Self::default();
        for run in text.split(',') {
            let (first, last) = run.split_once('-').unwrap_or((run, run));
            match (first.trim().parse(), last.trim().parse()) {
                (Ok(first @ 1..), Ok(last)) if first <= last => ranges.add_run(first, last),
                _ => return Err("write record numbers from 1, such as 1-500,503"),
            }
        }
        Ok(ranges)
    }
}

impl fmt::Display for Ranges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let runs = self.runs.iter().map(|(first, last)| match first == last {
            true => first.to_string(),
            false => format!("{first}-{last}"),
        });
        f.write_str(&runs.collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn what_is_printed_parses_to_the_same_set(numbers in vec(1u64..40, 1..60)) {
            let mut ranges = Ranges::default();
            numbers.iter().for_each(|number| ranges.add(*number));
            let parsed: Ranges = ranges.to_string().parse().unwrap();
            prop_assert!((0..45).all(|n| parsed.contains(n) == numbers.contains(&n)));
            prop_assert_eq!(parsed.count_to(20), (1..=20).filter(|n| numbers.contains(n)).count() as u64);
        }
    }
}
