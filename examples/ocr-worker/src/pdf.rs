//! Counts and renders a PDF's pages with Poppler.

use std::{fs, io, path::Path};

use federation_sdk::JobError;
use tokio::process::Command;

use crate::{
    damage,
    raster::Raster,
    tools::broken,
    tools::{Fault, run},
};

const DPI: f64 = 300.0;
/// A larger page is rendered at a lower resolution, to bound memory.
const MAX_SIDE_PIXELS: f64 = 10_000.0;
const POINTS_PER_INCH: f64 = 72.0;

pub async fn count_pages(path: &Path) -> Result<Option<u32>, Fault> {
    Ok(info(path, 1, "Pages:").await?.parse().ok())
}

/// Renders what a viewer shows of the page, which is the part inside its CropBox.
pub async fn render_page(path: &Path, page: u32) -> Result<Raster, Fault> {
    check_jpegs(path, page).await?;
    let dpi = resolution(path, page).await?;
    let options = ["-gray", "-cropbox", "-r", &dpi.to_string()];
    let pgm = run(&mut on_page("pdftoppm", &options, path, page), &[]).await?;
    Ok(Raster { pgm: pgm.map_err(broken)?, dpi })
}

/// Renders a PDF of one page that is held in memory.
pub async fn render_bytes(pdf: &[u8], dpi: u32) -> Result<Raster, Fault> {
    let mut command = Command::new("pdftoppm");
    let pgm = run(command.args(["-gray", "-r", &dpi.to_string(), "-"]), pdf).await?;
    Ok(Raster { pgm: pgm.map_err(broken)?, dpi })
}

fn on_page(tool: &str, options: &[&str], path: &Path, page: u32) -> Command {
    let (mut command, page) = (Command::new(tool), page.to_string());
    command.args(options).args(["-f", &page, "-l", &page]).arg(path);
    command
}

async fn resolution(path: &Path, page: u32) -> Result<u32, Fault> {
    let corners = info(path, page, "CropBox:").await?;
    let corners: Vec<f64> = corners.split_whitespace().flat_map(str::parse).collect();
    let points = match corners[..] {
        [left, bottom, right, top] => (right - left).max(top - bottom),
        _ => 0.0,
    };
    Ok(DPI.min(MAX_SIDE_PIXELS * POINTS_PER_INCH / points).max(1.0) as u32)
}

/// The value that `pdfinfo` prints after `label`.
async fn info(path: &Path, page: u32, label: &str) -> Result<String, Fault> {
    let output = run(&mut on_page("pdfinfo", &["-box"], path, page), &[]).await?.map_err(broken)?;
    let output = String::from_utf8_lossy(&output);
    // The last match counts, since the title is printed first and may contain the label.
    let line = output.lines().rev().find_map(|line| line.split_once(label));
    Ok(line.map_or("", |(_, value)| value.trim()).to_owned())
}

/// Fails if one of the page's JPEG images is cut short.
async fn check_jpegs(path: &Path, page: u32) -> Result<(), Fault> {
    let list = run(&mut on_page("pdfimages", &["-list"], path, page), &[]).await?;
    if !String::from_utf8_lossy(&list.map_err(broken)?).contains(" jpeg ") {
        return Ok(());
    }
    let outage =
        |error: io::Error| JobError::unavailable(format!("cannot use a temporary folder: {error}"));
    let folder = tempfile::tempdir().map_err(outage)?;
    let mut extract = on_page("pdfimages", &["-j"], path, page);
    // The page has just been listed, so a failure here lies with the folder.
    run(extract.arg(folder.path().join("image")), &[])
        .await?
        .map_err(io::Error::other)
        .map_err(outage)?;
    for file in fs::read_dir(&folder).map_err(outage)? {
        let file = file.map_err(outage)?.path();
        if file.extension().is_some_and(|extension| extension == "jpg")
            && damage::is_cut_short(&fs::read(file).map_err(outage)?)
        {
            return Err(broken(format!("a JPEG image on page {page} is cut short")));
        }
    }
    Ok(())
}
