//! kcp, as a control plane. It keeps its own records on every object.

use super::Vendor;

pub(super) const VENDOR: Vendor = Vendor { own_domains: &["kcp.io"], ..Vendor::NO_RULES };
