//! What a run has done, added up over its seeds.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;
use std::time::Duration;

#[derive(Default)]
pub struct Report {
    operations: BTreeMap<&'static str, usize>,
    pub refused_operations: usize,
    /// For each fault, how long after its end the pairs were in step again.
    pub recoveries: BTreeMap<&'static str, Vec<Duration>>,
    /// How much the judge had to look at.
    pub coverage: BTreeMap<&'static str, usize>,
}

impl Report {
    pub fn count_operation(&mut self, operation: &'static str) {
        *self.operations.entry(operation).or_default() += 1;
    }

    pub fn accepted_operations(&self) -> usize {
        self.operations.values().sum()
    }
}

impl AddAssign for Report {
    fn add_assign(&mut self, other: Self) {
        for (operation, count) in other.operations {
            *self.operations.entry(operation).or_default() += count;
        }
        self.refused_operations += other.refused_operations;
        for (fault, times) in other.recoveries {
            self.recoveries.entry(fault).or_default().extend(times);
        }
        for (what, count) in other.coverage {
            *self.coverage.entry(what).or_default() += count;
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (operation, count) in &self.operations {
            writeln!(f, "{count:>7}  {operation}")?;
        }
        writeln!(f, "{:>7}  operations that a server refused", self.refused_operations)?;
        writeln!(f, "\n  count  {:<22}from its end until in step: median, longest", "fault")?;
        for (fault, times) in &self.recoveries {
            let mut times = times.clone();
            times.sort();
            let (median, longest) = (times[times.len() / 2], times[times.len() - 1]);
            writeln!(f, "{:>7}  {fault:<22}{median:.1?}, {longest:.1?}", times.len())?;
        }
        writeln!(f)?;
        for (what, count) in &self.coverage {
            writeln!(f, "{count:>7}  {what}")?;
        }
        Ok(())
    }
}
