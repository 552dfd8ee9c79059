//! One cluster's writes since the seed began, from its audit log.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::write::{Key, Write};
use crate::harness::prelude::*;

pub struct History {
    path: PathBuf,
    /// Where in the file the seed began.
    start: u64,
    read_until: u64,
    /// In the order of their arrival.
    pub writes: Vec<Write>,
    positions_by_id: HashMap<String, usize>,
    positions_by_key: BTreeMap<Key, BTreeSet<usize>>,
}

impl History {
    /// Starts at the present end of the log.
    pub fn open(path: PathBuf) -> Result<Self> {
        let start = fs::metadata(&path)?.len();
        let (positions_by_id, positions_by_key) = Default::default();
        Ok(Self { path, start, read_until: start, writes: Vec::new(), positions_by_id, positions_by_key })
    }

    pub fn catch_up(&mut self) -> Result<()> {
        let bytes = self.read_from(self.read_until)?;
        // The server may be in the middle of the last line.
        for line in bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            self.read_until += line.len() as u64;
            let write = Write::parse(line)?;
            if !write.is_dry_run() {
                self.record(write);
            }
        }
        Ok(())
    }

    /// A request is logged when it arrives and again when it is answered; the later entry knows more.
    fn record(&mut self, mut write: Write) {
        // The garbage collector changes only metadata, and is shown no more than that.
        if write.response["kind"] == "PartialObjectMetadata" {
            let mut before = self.replaced_by(&write).cloned().unwrap_or_default();
            before["metadata"] = write.response["metadata"].take();
            write.response = before;
        }
        let position = *self.positions_by_id.entry(write.id.clone()).or_insert(self.writes.len());
        self.positions_by_key.entry(write.key.clone()).or_default().insert(position);
        match self.writes.get_mut(position) {
            Some(earlier) => *earlier = write,
            None => self.writes.push(write),
        }
    }

    fn read_from(&self, offset: u64) -> Result<Vec<u8>> {
        let (mut file, mut bytes) = (File::open(&self.path)?, Vec::new());
        file.seek(SeekFrom::Start(offset))?;
        file.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn copy_to(&self, path: &Path) -> Result<()> {
        Ok(fs::write(path, self.read_from(self.start)?)?)
    }

    pub fn by_operator(&self) -> impl Iterator<Item = &Write> {
        self.writes.iter().filter(|write| write.is_by_operator())
    }

    /// Every object that anybody has tried to write.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.positions_by_key.keys().filter(|key| !key.name.is_empty())
    }

    pub fn writes_to(&self, key: &Key) -> Vec<&Write> {
        let positions = self.positions_by_key.get(key).into_iter().flatten();
        positions.map(|position| &self.writes[*position]).collect()
    }

    /// The other writes to an object that arrived before `write` was answered.
    pub fn writes_before(&self, key: &Key, write: &Write) -> Vec<&Write> {
        let mut writes = self.writes_to(key);
        writes.retain(|other| other.id != write.id && other.received < write.answered);
        writes
    }

    /// The state of the object that `write` is conditional on. A restored server uses versions a second
    /// time, so the latest counts.
    pub fn replaced_by(&self, write: &Write) -> Option<&Value> {
        let version = write.precondition()?;
        let mut earlier = self.writes_before(&write.key, write);
        // The answer to a deleted object's last write repeats its version, with other content.
        earlier.dedup_by_key(|other| other.response["metadata"]["resourceVersion"].as_str());
        let mut results = earlier.into_iter().filter_map(Write::result);
        results.rfind(|object| object["metadata"]["resourceVersion"] == version)
    }
}
