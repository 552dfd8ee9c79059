//! Trouble stays where it is, and shows. These tests look at order and counts, never at times.

mod busy_copy;
mod failing_writes;
mod neighbours;
mod reconnects;
