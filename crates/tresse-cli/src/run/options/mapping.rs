//! The flags that say where ranks go: `--bind-to`, `--map-by` and `--rankfile`.

use super::{Options, command_line::positive};
use crate::run::placement::{Machine, Unit, parse_processors};
use crate::run::{hosts, rankfile};
use anyhow::{Context, Result};

impl Options {
    pub(super) fn bind_to(&mut self, text: &str) -> Result<()> {
        if let Some(list) = text.strip_prefix("user:") {
            let places = list.split(',').map(|place| parse_processors(&place.replace('+', ",")));
            let wrong = || format!("--bind-to is {text:?}, but must list each rank's processors, such as user:0+1,2+3");
            self.binding.listed = places.collect::<Option<_>>().with_context(wrong)?;
            return Ok(());
        }
        self.binding.unit = Some(Unit::named(text)?);
        self.binding.most_per_rank = text.split_once(':').and_then(|(_, count)| positive(count));
        Ok(())
    }

    pub(super) fn map_by(&mut self, text: &str) -> Result<()> {
        let lower = text.to_ascii_lowercase();
        if let Some(at) = lower.find(":file=").filter(|_| lower.starts_with("rankfile")) {
            self.rankfile = text[at + ":file=".len()..].split(':').next().map(Into::into);
            return Ok(());
        }
        let parts: Vec<&str> = lower.split([':', ',']).collect();
        let count = |count, after| {
            positive(count).with_context(|| format!("--map-by {text} needs a number from 1 up after {after}"))
        };
        match parts[..] {
            ["node", ..] => self.deals_in_turn = true,
            ["ppr", each, "node", ..] => self.slots = Some(count(each, "ppr:")?),
            ["ppr", each, unit, ..] if let Ok(unit) = Unit::named(unit) => {
                let each = count(each, "ppr:")?;
                self.slots = Some(each.saturating_mul(Machine::inspect()?.count(unit)));
                self.binding.spread = Some((unit, each));
            }
            [unit, ..] if let Ok(unit @ (Unit::Cache | Unit::Numa | Unit::Socket)) = Unit::named(unit) => {
                self.binding.spread = Some((unit, 1))
            }
            _ => {}
        }
        if let Some(each) = parts.iter().find_map(|part| part.strip_prefix("pe=")) {
            self.binding.per_rank = Some(count(each, "PE=")?);
        }
        Ok(())
    }

    /// The file's hosts take the place of any others, each with a slot for each of its ranks.
    pub(super) fn read_rankfile(&mut self) -> Result<()> {
        let Some(path) = &self.rankfile else { return Ok(()) };
        let (mut homes, slots): (Vec<_>, _) = rankfile::read(path, &self.hosts)?.into_iter().unzip();
        hosts::rename_own(&mut homes);
        self.homes = homes.iter().map(|home| home.name.clone()).collect();
        (self.hosts, self.binding.slots) = (hosts::merge(homes), slots);
        Ok(())
    }
}
