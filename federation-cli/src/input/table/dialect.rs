//! How a table's cells are separated and quoted.

use clap::ValueEnum;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(in crate::input) enum Delimiter {
    #[value(alias = ",")]
    Comma,
    #[value(alias = ";")]
    Semicolon,
    #[value(alias = "\t")]
    Tab,
    #[value(alias = "|")]
    Pipe,
}

impl Delimiter {
    pub(super) fn byte(self) -> u8 {
        match self {
            Self::Comma => b',',
            Self::Semicolon => b';',
            Self::Tab => b'\t',
            Self::Pipe => b'|',
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(in crate::input) enum Quotes {
    /// Quotes enclose a cell, and "" inside them is one quote
    Standard,
    /// As standard, and \" inside them is one quote too, as Spark and MySQL write it
    Backslash,
    /// Quotes are plain text, and each line is a row
    None,
}

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: Delimiter,
    pub quotes: Quotes,
    /// Whether spaces around a cell are dropped, as they are in `a, "b"`.
    pub trims_padding: bool,
}
