//! What a job is to run, where, and with which settings.

mod command_line;
mod mapping;

pub use command_line::{Request, known_flags, parse, settings_in};

use super::hosts::{self, Host};
use super::{output_files::Naming, placement::Binding};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{ffi::OsString, path::PathBuf, time::Duration};
use tresse_config::{Origin, Settings};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Options {
    /// The number that the job has drawn.
    pub job: u32,
    pub programs: Vec<Program>,
    pub variables: Vec<(OsString, OsString)>,
    pub binding: Binding,
    pub report_bindings: bool,
    pub tag_output: bool,
    pub sends_errors_to_output: bool,
    pub output_files: Naming,
    pub timeout: Option<Duration>,
    pub input_rank: Option<usize>,
    /// Flags that tune another MPI, each with its values.
    pub foreign: Vec<Vec<String>>,
    /// The flags that said where ranks go, as they were given, for another MPI's launcher.
    pub placement_flags: Vec<[String; 2]>,
    /// Those of the flags that another MPI's launcher is not told of.
    pub own_flags: Vec<String>,
    /// The MPI to run on, if not Tresse's own engine.
    pub target: Option<OsString>,
    /// `tresse run` has examined the program already.
    pub is_checked: bool,
    /// A rank of another job has started this one.
    pub is_spawned: bool,
    /// Each once. With none, the job runs on this host.
    pub hosts: Vec<Host>,
    /// Hosts that forward for the others.
    pub gateways: Vec<String>,
    /// Where programs start that are given no directory of their own.
    directory: Option<PathBuf>,
    /// How many ranks each host gets, whatever its slots.
    slots: Option<usize>,
    /// Consecutive ranks go to different hosts.
    deals_in_turn: bool,
    rankfile: Option<PathBuf>,
    /// Each rank's host, if that file gives it.
    homes: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Program {
    pub ranks: usize,
    pub command: Vec<OsString>,
    /// How many words the command has, where that was said.
    word_count: Option<usize>,
    pub variables: Vec<(OsString, OsString)>,
    pub directory: Option<PathBuf>,
}

impl Options {
    pub fn size(&self) -> usize {
        self.programs.iter().fold(0, |ranks, program| ranks.saturating_add(program.ranks))
    }

    /// The number of the program that a rank runs.
    pub fn program_of(&self, rank: u32) -> u32 {
        let ends = self.programs.iter().scan(0, |end, program| {
            *end += program.ranks;
            Some(*end)
        });
        ends.take_while(|end| *end <= rank as usize).count() as u32
    }

    /// The hosts that get ranks, each with its ranks.
    pub fn shares(&self) -> Vec<(String, Vec<u32>)> {
        let here = [Host { name: hosts::HERE.into(), slots: None }];
        let listed = if self.hosts.is_empty() { &here[..] } else { &self.hosts };
        let ranks = match self.homes.get(..self.size()) {
            Some(homes) => hosts::assign_as_told(listed, homes),
            None => hosts::assign(listed, self.size(), self.deals_in_turn),
        };
        let shares = listed.iter().map(|host| host.name.clone()).zip(ranks);
        shares.filter(|(_, ranks)| !ranks.is_empty()).collect()
    }

    /// The value that a variable has for all ranks.
    pub fn variable(&self, name: &str) -> Option<OsString> {
        let set = self.variables.iter().rfind(|(known, _)| known == name);
        set.map(|(_, value)| value.clone()).or_else(|| std::env::var_os(name))
    }

    /// `-env` before the only program is as good as a variable for all.
    pub fn setting_variable(&self, name: &str) -> Option<String> {
        let own = self.programs[0].variables.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.clone());
        Some(own.or(self.variable(name))?.to_string_lossy().into_owned())
    }

    pub fn settings(&self) -> Result<Settings> {
        Ok(Settings::from_variables(&|name| self.setting_variable(name))?)
    }

    /// Turns what the files say into variables, so that every host has the launcher's settings.
    fn settle_files(&mut self) -> Result<()> {
        let given = tresse_config::gather(&|name| self.setting_variable(name))?;
        let from_files = given.into_iter().filter(|given| matches!(given.origin, Origin::File(_)));
        self.variables.extend(from_files.map(|given| (given.setting.variable().into(), given.value.into())));
        self.variables.push((tresse_config::CONFIG_VARIABLE.into(), tresse_config::NO_FILES.into()));
        Ok(())
    }

    /// The programs and their arguments, as a user would know the job.
    pub fn title(&self) -> String {
        let line = |program: &Program| format!("{} x {}", program.ranks, program.command.join(" ".as_ref()).display());
        self.programs.iter().map(line).collect::<Vec<_>>().join(" : ")
    }
}
