//! The two sides of a pair, and a value for each.

use std::{
    fmt,
    ops::{Index, IndexMut},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    ControlPlane,
    Workspace,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::ControlPlane, Self::Workspace];

    /// As metric labels and flags spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ControlPlane => "control-plane",
            Self::Workspace => "workspace",
        }
    }
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ControlPlane => "control plane",
            Self::Workspace => "workspace",
        })
    }
}

/// One value for the control plane and one for the workspace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerSide<T> {
    pub control_plane: T,
    pub workspace: T,
}

impl<T> PerSide<T> {
    pub fn from_fn(mut value_for: impl FnMut(Side) -> T) -> Self {
        Self { control_plane: value_for(Side::ControlPlane), workspace: value_for(Side::Workspace) }
    }

    pub fn iter(&self) -> std::array::IntoIter<&T, 2> {
        [&self.control_plane, &self.workspace].into_iter()
    }
}

impl<T> Index<Side> for PerSide<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        match side {
            Side::ControlPlane => &self.control_plane,
            Side::Workspace => &self.workspace,
        }
    }
}

impl<T> IndexMut<Side> for PerSide<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        match side {
            Side::ControlPlane => &mut self.control_plane,
            Side::Workspace => &mut self.workspace,
        }
    }
}
