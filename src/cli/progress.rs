//! The one progress line. It appears on a terminal once a command has run for a while, whatever it is doing.

use std::{
    fmt::Display,
    io::{self, IsTerminal},
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::output;
use crate::cluster;

/// A command that is quicker than this shows nothing.
const QUIET_FOR: Duration = Duration::from_secs(1);
const WORKING: &str = "Working";

static LINE: LazyLock<ProgressBar> =
    LazyLock::new(|| ProgressBar::hidden().with_style(style(0)).with_message(WORKING));
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

fn style(total: u64) -> ProgressStyle {
    let template = match total {
        0 | 1 => "{spinner} {msg} ({elapsed})",
        _ => "{spinner} {msg} [{bar:30}] {pos}/{len} ({elapsed})",
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    style.progress_chars("=> ")
}

pub fn start() {
    if !io::stderr().is_terminal() {
        return;
    }
    let line = LINE.clone();
    thread::spawn(move || {
        thread::sleep(QUIET_FOR);
        while !line.is_finished() {
            // A credential plugin may be asking for a password on the same terminal.
            if !cluster::is_plugin_asking() {
                if line.is_hidden() {
                    line.set_draw_target(ProgressDrawTarget::stderr());
                }
                line.tick();
            }
            thread::sleep(Duration::from_millis(100));
        }
    });
}

pub fn end() {
    LINE.finish_and_clear();
}

/// Takes the line off the terminal while something else is printed or asked.
pub fn suspend<T>(print: impl FnOnce() -> T) -> T {
    LINE.suspend(print)
}

/// What the line says until this is dropped. A stage that begins during another says nothing.
#[must_use]
pub struct Stage {
    has_line: bool,
}

impl Stage {
    /// `total` is 0 for work of unknown length.
    pub fn begin(what: impl Display, total: usize) -> Self {
        let has_line = !IS_TAKEN.swap(true, Ordering::Relaxed);
        if has_line {
            show(output::clean(what), total as u64);
        }
        Self { has_line }
    }

    pub fn advance(&self) {
        LINE.inc(self.has_line.into());
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if self.has_line {
            show(WORKING.into(), 0);
            IS_TAKEN.store(false, Ordering::Relaxed);
        }
    }
}

fn show(what: String, total: u64) {
    LINE.set_style(style(total));
    LINE.set_position(0);
    LINE.set_length(total);
    LINE.set_message(what);
}
