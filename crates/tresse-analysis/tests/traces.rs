//! A stored trace of each version, whole and damaged.

use std::path::Path;
use tresse_analysis::network::{Link, Network};
use tresse_analysis::report::{Report, Tally};
use tresse_analysis::{Trace, export, page::Page, replay::Program};

/// Two ranks of the tests' `faults mixed` over TCP. Each file is stored without the zeros that end it.
const VERSION_1: [&[u8]; 2] = [include_bytes!("version-1/rank-0.trace"), include_bytes!("version-1/rank-1.trace")];
/// The same of `faults one-sided`, on shared memory.
const VERSION_2: [&[u8]; 2] = [include_bytes!("version-2/rank-0.trace"), include_bytes!("version-2/rank-1.trace")];

fn lay_out(sample: [&[u8]; 2], place: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut files = sample.map(|stored| [stored, &vec![0; (64 << 10) - stored.len()]].concat());
    change(&mut files[1]);
    (0..).zip(files).for_each(|(rank, bytes)| std::fs::write(place.join(format!("rank-{rank}.trace")), bytes).unwrap());
}

/// All that the commands do with a trace. Returns the report, and the run at 1,000 bytes a second.
fn study(place: &Path) -> anyhow::Result<(Report, f64)> {
    let (mut tally, mut program, mut page) = (Tally::default(), Program::default(), Page::default());
    let catalogue = Trace::open(place)?.read(&|_| (), |event, catalogue| {
        tally.take(event, catalogue);
        program.take(event, catalogue);
        page.take(event, catalogue);
        Ok(())
    })?;
    let describe = &mut |file: &str, _| file.to_owned();
    let (report, network) = (tally.report(&catalogue, describe), Network::uniform(Link::new(0.0, 1e3)));
    let page = page.render(&report, &tally, &program.sweep(network, &catalogue), &catalogue, describe);
    assert!(page.matches("</script").count() == 2 && !report.to_string().contains('\x1b'));
    export::paje(place, &mut std::io::sink(), &|_| ())?;
    export::perfetto(place, &mut std::io::sink(), &|_| (), describe)?;
    Ok((report, program.run(network, &catalogue)))
}

#[test]
fn a_trace_of_version_1_opens_whole() {
    let place = tempfile::tempdir().unwrap();
    lay_out(VERSION_1, place.path(), |_| ());
    let (report, seconds) = study(place.path()).unwrap();
    assert_eq!(
        report.sizes.iter().map(|class| (class.count, class.bytes)).collect::<Vec<_>>(),
        [(20, 80), (20, 20 << 19)]
    );
    assert!(report.communicators[0].name.starts_with("</script>") && report.rails[0].name.starts_with("loopback"));
    assert_eq!((seconds as u32, report.findings.iter().any(|finding| finding.kind == "unfinished")), (5245, false));
}

#[test]
fn a_trace_of_version_2_opens_whole() {
    let place = tempfile::tempdir().unwrap();
    lay_out(VERSION_2, place.path(), |_| ());
    let (report, seconds) = study(place.path()).unwrap();
    assert_eq!((&*report.communicators[0].name, report.communicators[0].bytes), ("halo", 160_016));
    let writes = report.calls.iter().find(|call| call.function == "MPI_File_write_at_all");
    assert_eq!((writes.unwrap().bytes, seconds as u32), (14_000, 82));
}

#[test]
fn a_short_foreign_or_newer_file_is_named_with_its_cure() {
    let place = tempfile::tempdir().unwrap();
    let refusal = |change: fn(&mut Vec<u8>)| {
        lay_out(VERSION_1, place.path(), change);
        study(place.path()).err().unwrap().to_string()
    };
    assert!(refusal(|bytes| bytes.truncate(900)).contains("rank-1.trace is cut short, at 900 bytes of 65536"));
    assert!(refusal(Vec::clear).contains("is cut short"));
    assert!(refusal(|bytes| bytes[0] = b'%').contains("is not a trace of Tresse's"));
    assert!(refusal(|bytes| bytes[12] = 3).contains("has format 3"));
    assert!(refusal(|bytes| bytes[32] ^= 1).contains("is of another job"));
}

#[test]
fn a_fuzzed_trace_is_read_or_refused() {
    let (place, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(8));
    let is_read = |turn: &usize| {
        let sample = [VERSION_1, VERSION_2][turn % 2];
        lay_out(sample, place.path(), |bytes| {
            (0..random.usize(1..4)).for_each(|_| bytes[random.usize(16..sample[1].len())] = random.u8(..))
        });
        study(place.path()).is_ok()
    };
    assert!((100..1900).contains(&(0..2000).filter(is_read).count()));
}
