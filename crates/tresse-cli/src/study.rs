//! `tresse report`, `tresse predict` and `tresse export`: the commands that read a trace.

mod predict;

pub use predict::predict;

use crate::source::Sources;
use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::ffi::OsString;
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tresse_analysis::network::{Network, PRESETS};
use tresse_analysis::replay::{Program, Sweep};
use tresse_analysis::report::{Report, Tally};
use tresse_analysis::{Catalogue, Trace, export, page::Page};

/// Says where the time of a traced job went.
#[derive(Parser)]
#[command(name = "tresse report")]
struct ReportOptions {
    /// What `tresse run --trace` was given
    directory: PathBuf,
    /// Print JSON, for scripts
    #[arg(long)]
    json: bool,
    /// Also write a page with a timeline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Perfetto,
    Paje,
}

/// Writes a trace in another viewer's format.
#[derive(Parser)]
#[command(name = "tresse export")]
struct ExportOptions {
    /// What `tresse run --trace` was given
    directory: PathBuf,
    /// By default, Pajé for a file that ends in .paje, and otherwise Perfetto's
    #[arg(long)]
    format: Option<Format>,
    /// By default, the standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

/// Shows on a terminal how much of a trace has been read.
fn progress() -> impl Fn(f64) {
    let style =
        ProgressStyle::with_template("reading the trace {bar:40} {percent}%").expect("the template is well formed");
    let bar = ProgressBar::new(1000).with_style(style).with_finish(ProgressFinish::AndClear);
    move |part| bar.set_position((part * 1000.0) as u64)
}

/// A file that exists is replaced only by a whole one.
fn write_whole(path: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let cannot = || format!("cannot write {}", path.display());
    let path = &std::fs::canonicalize(path).unwrap_or(path.to_owned());
    if path.exists() && !path.is_file() {
        let mut out = BufWriter::new(std::fs::File::create(path).with_context(cannot)?);
        return fill(&mut out).and_then(|()| out.flush().with_context(cannot));
    }
    let mut builder = tempfile::Builder::new();
    let directory = std::path::absolute(path)?.with_file_name("");
    std::fs::metadata(&directory).with_context(cannot)?;
    let mut out = BufWriter::new(
        builder.permissions(PermissionsExt::from_mode(0o666)).tempfile_in(directory).with_context(cannot)?,
    );
    fill(&mut out)?;
    out.into_inner().with_context(cannot)?.persist(path).with_context(cannot).map(drop)
}

/// All that one pass over a trace gives.
struct Study {
    report: Report,
    catalogue: Catalogue,
    program: Program,
    sweep: Option<Sweep>,
}

/// The program is gathered only for a `network`, around which the sweep then lies.
fn study(directory: &Path, network: Option<Network>, html: Option<&Path>) -> Result<Study> {
    let (mut tally, mut program, mut page) = (Tally::default(), Program::default(), html.map(|_| Page::default()));
    let catalogue = Trace::open(directory)?.read(&progress(), |event, catalogue| {
        tally.take(event, catalogue);
        network.inspect(|_| program.take(event, catalogue));
        page.iter_mut().for_each(|page| page.take(event, catalogue));
        Ok(())
    })?;
    let mut sources = Sources::default();
    let describe = &mut |file: &str, address| sources.describe(file, address);
    let (report, sweep) =
        (tally.report(&catalogue, describe), network.map(|network| program.sweep(network, &catalogue)));
    if let Some(((path, page), sweep)) = html.zip(page).zip(sweep.as_ref()) {
        write_whole(path, |out| {
            Ok(out.write_all(page.render(&report, &tally, sweep, &catalogue, describe).as_bytes())?)
        })?;
    }
    Ok(Study { report, catalogue, program, sweep })
}

pub fn report(arguments: &[OsString]) -> Result<u8> {
    let options: ReportOptions = crate::parse(arguments);
    let gigabit = PRESETS.iter().find(|preset| preset.name == "gigabit").map(|preset| Network::uniform(preset.link));
    let report = study(&options.directory, gigabit.filter(|_| options.html.is_some()), options.html.as_deref())?.report;
    crate::print(&if options.json { serde_json::to_string_pretty(&report)? } else { report.to_string() })
}

pub fn export(arguments: &[OsString]) -> Result<u8> {
    let ExportOptions { directory, format, output } = crate::parse(arguments);
    let is_paje = output.as_ref().and_then(|path| path.extension()).is_some_and(|ending| ending == "paje");
    let format = format.unwrap_or(if is_paje { Format::Paje } else { Format::Perfetto });
    let mut sources = Sources::default();
    let mut fill = |out: &mut dyn Write| match format {
        Format::Paje => export::paje(&directory, out, &progress()),
        Format::Perfetto => {
            export::perfetto(&directory, out, &progress(), &mut |file, address| sources.describe(file, address))
        }
    };
    match output {
        Some(path) => write_whole(&path, fill)?,
        None => {
            let is_unreadable =
                matches!(format, Format::Perfetto) && std::io::IsTerminal::is_terminal(&std::io::stdout());
            anyhow::ensure!(!is_unreadable, "Perfetto's format is not text; name a file with -o");
            let mut out = BufWriter::new(std::io::stdout().lock());
            fill(&mut out).and_then(|()| Ok(out.flush()?))?;
        }
    }
    Ok(0)
}
