//! Watches a job for a deadlock, and answers `tresse status`.
//!
//! A job is blocked for good if, in three surveys in a row, each rank has finished or is in the same wait, has looked for
//! work since the last survey, has nothing on its way, and has no other thread or job to hope for.

mod explain;
mod status;

pub use status::status;

use crate::Status;
use std::sync::{Arc, Mutex};
use std::{thread, time::Duration};
use tresse_boot::wait::{Activity, Sighting};
use tresse_config::OnDeadlock;

const INTERVAL: Duration = Duration::from_millis(400);
const CONFIRMATIONS: usize = 3;
const EXIT_STATUS: u8 = 125;

/// The ranks of each host, with its name if the job has several. `None` if a host has not answered.
pub type View = Option<Vec<(String, Vec<Sighting>)>>;

pub trait Survey: Send + Sync + 'static {
    /// With `is_glance`, one host is enough.
    fn survey(&self, is_glance: bool) -> View;
}

impl Survey for tresse_boot::wait::Lookout {
    fn survey(&self, _: bool) -> View {
        Some(vec![(String::new(), self.survey())])
    }
}

pub struct Watch {
    survey: Arc<dyn Survey>,
    verdict: Arc<Mutex<Option<Status>>>,
}

/// Since when each rank has waited and when it last looked, if all that have not finished wait without hope.
fn beats(view: &View) -> Option<Vec<(u32, u64, u64)>> {
    let ranks = view.as_ref()?.iter().flat_map(|(_, ranks)| ranks);
    let beat = |sighting: &Sighting| match &sighting.activity {
        Activity::Waiting { since, seen, is_at_rest: true, wait } if wait.hope.is_none() => {
            Some((sighting.rank, *since, *seen))
        }
        _ => None,
    };
    ranks.filter(|sighting| !matches!(sighting.activity, Activity::Finished)).map(beat).collect()
}

/// Returns the view of a job that is blocked for good.
fn wait_for_deadlock(survey: &dyn Survey) -> View {
    let (mut last, mut confirmed) = (Vec::new(), 0);
    loop {
        thread::sleep(INTERVAL);
        let view = beats(&survey.survey(true)).and_then(|_| survey.survey(false));
        let now = beats(&view).unwrap_or_default();
        let goes_on =
            |(old, new): (&(u32, u64, u64), &(u32, u64, u64))| (old.0, old.1) == (new.0, new.1) && new.2 > old.2;
        let is_same = !now.is_empty() && now.len() == last.len() && last.iter().zip(&now).all(goes_on);
        (last, confirmed) = (now, if is_same { confirmed + 1 } else { 1 });
        if confirmed == CONFIRMATIONS {
            return view;
        }
    }
}

impl Watch {
    /// `command` names the job for `tresse status`.
    pub fn start(survey: impl Survey, on_deadlock: OnDeadlock, command: String) -> Self {
        let watch = Self { survey: Arc::new(survey), verdict: Arc::default() };
        status::serve(watch.survey.clone(), command);
        let (survey, verdict) = (watch.survey.clone(), watch.verdict.clone());
        let judge = move || {
            let view = wait_for_deadlock(&*survey);
            let words = format!("deadlock: every rank is blocked for good\n{}", explain::explain(&view, true));
            if on_deadlock == OnDeadlock::Keep {
                crate::say(format_args!("{words}\nThe ranks are kept for a debugger: {}", explain::processes(&view)));
            } else if let Ok(mut verdict) = verdict.lock() {
                *verdict =
                    Some(Status(EXIT_STATUS, format!("{words}\n`--deadlock keep` keeps such a job for a debugger.")));
            }
        };
        if on_deadlock != OnDeadlock::Ignore {
            // A job runs just as well unwatched.
            let _ = thread::Builder::new().spawn(judge);
        }
        watch
    }

    /// The failure of a job that has been found blocked for good.
    pub fn verdict(&self) -> Option<Status> {
        self.verdict.lock().ok()?.take()
    }

    /// Gives the failure of a job that is out of time, which says what its ranks were doing. It may take a moment.
    pub fn out_of_time(&self, timeout: Duration) -> impl FnOnce() -> Status + use<> {
        let survey = self.survey.clone();
        move || {
            let (view, seconds) = (survey.survey(false), timeout.as_secs_f64());
            let mut ranks = view.iter().flatten().flat_map(|(_, ranks)| ranks);
            let uses_mpi = ranks.any(|rank| !matches!(rank.activity, Activity::NotStarted));
            let doings = if uses_mpi { format!("\n{}", explain::explain(&view, false)) } else { String::new() };
            Status(124, format!("the job was ended after its time limit of {seconds} s{doings}"))
        }
    }
}
