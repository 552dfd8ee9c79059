//! The names that an API server accepts.

/// Whether a Secret, a ConfigMap or a custom resource can have this name.
pub fn is_valid_name(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_label)
}

/// Whether `text` has the characters of a DNS label. Its length is not checked.
pub fn is_dns_label(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.chars().all(|c| is_plain(c) || c == '-')
}
