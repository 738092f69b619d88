//! Reads scanned documents with Tesseract, and accepts uploads of them over HTTP.

mod api_error;
mod damage;
mod document;
mod file_type;
mod handler;
mod output;
mod pdf;
mod raster;
mod recognition;
mod serve;
mod tiff;
mod tools;
mod tracking;
mod upload;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use federation_sdk::{Config, Telemetry, Worker};

use crate::{
    handler::{Reader, Scan},
    output::Output,
};

/// Works on ocr.jobs: reads the text of scanned PDFs and images
#[derive(Parser)]
struct Cli {
    /// Where each job's text goes, as JOB_ID.txt
    #[arg(long, global = true, env = "OCR_OUTPUT_DIR", default_value = "ocr-output")]
    output_dir: PathBuf,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Accept uploads over HTTP, and serve their text once a worker has read them
    Serve(serve::Settings),
    /// Print the payload's JSON Schema
    Schema,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    federation_sdk::Program::init();
    let Cli { output_dir, command } = Cli::parse();
    let _telemetry = Telemetry::init()?;
    let output = Output::new(output_dir);
    match command {
        None => Worker::new(Config::from_env()?, Reader { output }).run().await?,
        Some(Command::Serve(settings)) => serve::run(settings, output).await?,
        Some(Command::Schema) => println!("{}", federation_sdk::json_schema::<Scan>()),
    }
    Ok(())
}

#[cfg(test)]
mod tests;
