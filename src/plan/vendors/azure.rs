//! Azure Service Operator.

use super::Vendor;

pub(super) const VENDOR: Vendor = Vendor {
    ignored: &[
        "/metadata/annotations/serviceoperator.azure.com~1resource-id",
        "/metadata/annotations/serviceoperator.azure.com~1latest-reconciled-generation",
        "/metadata/annotations/serviceoperator.azure.com~1operator-namespace",
        "/metadata/annotations/serviceoperator.azure.com~1poller-*",
        "/metadata/annotations/serviceoperator.azure.com~1owner-*",
        "/metadata/labels/serviceoperator.azure.com~1owner-*",
    ],
    progress: &[
        "serviceoperator.azure.com/latest-reconciled-generation",
        "serviceoperator.azure.com/operator-namespace",
        "serviceoperator.azure.com/poller-*",
    ],
    identity: &["serviceoperator.azure.com/resource-id"],
    ..Vendor::NO_RULES
};
