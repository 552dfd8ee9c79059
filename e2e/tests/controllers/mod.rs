//! Living with other writers, and with clusters that differ. The tests play the controllers.

mod built_in;
mod cluster_choices;
mod providers;
mod versions;
