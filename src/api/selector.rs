//! The usual label selector, with the bounds that a CRD's validation needs.

use std::collections::BTreeMap;

use kube::{
    KubeSchema,
    core::{Expression, Selector},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that must all be present, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "label_map")]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that must all hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub match_expressions: Vec<Requirement>,
}

/// A requirement on one label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)")
    .message("values must be given for In and NotIn, and left out for Exists and DoesNotExist"))]
pub struct Requirement {
    /// The label's key.
    #[schemars(length(min = 1, max = 317))]
    pub key: String,
    /// How the label relates to the values.
    pub operator: SelectorOperator,
    /// The values for In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 63)))]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SelectorOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

pub(super) fn label_map(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({
        "type": "object",
        "maxProperties": 32,
        "additionalProperties": {
            "type": "string",
            "maxLength": 63,
            "pattern": "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$",
        },
    })
}

impl LabelSelector {
    pub fn compile(&self) -> Selector {
        let labels =
            self.match_labels.iter().map(|(key, value)| Expression::Equal(key.clone(), value.clone()));
        let expressions = self.match_expressions.iter().map(|Requirement { key, operator, values }| {
            let (key, values) = (key.clone(), values.iter().cloned().collect());
            match operator {
                SelectorOperator::In => Expression::In(key, values),
                SelectorOperator::NotIn => Expression::NotIn(key, values),
                SelectorOperator::Exists => Expression::Exists(key),
                SelectorOperator::DoesNotExist => Expression::DoesNotExist(key),
            }
        });
        labels.chain(expressions).collect()
    }

    /// The first key that no label can have. A CRD's schema cannot check the keys of a map.
    pub fn malformed_key(&self) -> Option<&String> {
        let is_made_of = |text: &str, limit: usize, inner: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric();
            text.len() <= limit
                && text.starts_with(is_plain)
                && text.ends_with(is_plain)
                && text.chars().all(|c| is_plain(c) || inner.contains(c))
        };
        self.keys().find(|key| match key.split_once('/') {
            Some((prefix, name)) => !is_made_of(prefix, 253, "-.") || !is_made_of(name, 63, "-_."),
            None => !is_made_of(key, 63, "-_."),
        })
    }

    /// The label keys that the selector reads.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.match_labels.keys().chain(self.match_expressions.iter().map(|requirement| &requirement.key))
    }
}

/// Reads a selector as `kubectl -l` takes it: `a=b,c!=d,e in (f,g),h notin (i),j,!k`.
pub fn parse_selector(text: &str) -> Result<Selector, String> {
    let mut in_parentheses = false;
    let terms = text.split(|c| {
        in_parentheses = (in_parentheses || c == '(') && c != ')';
        c == ',' && !in_parentheses
    });
    let parse = |term: &str| {
        expression(term)
            .ok_or_else(|| format!("{term:?} is not like key=value, key!=value, key in (a,b), key or !key"))
    };
    if text.trim().is_empty() {
        return Ok(Selector::default());
    }
    terms.map(str::trim).map(parse).collect()
}

fn expression(term: &str) -> Option<Expression> {
    let value = |text: &str| {
        let text = text.trim();
        text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)).then(|| text.to_owned())
    };
    let key = |text: &str| value(text).filter(|key| !key.is_empty());
    let set = |text: &str| {
        text.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').map(value).collect::<Option<_>>()
    };
    Some(if let Some((name, other)) = term.split_once("!=") {
        Expression::NotEqual(key(name)?, value(other)?)
    } else if let Some((name, wanted)) = term.split_once("==").or(term.split_once('=')) {
        Expression::Equal(key(name)?, value(wanted)?)
    } else if let Some((name, values)) = term.split_once(" notin") {
        Expression::NotIn(key(name)?, set(values)?)
    } else if let Some((name, values)) = term.split_once(" in") {
        Expression::In(key(name)?, set(values)?)
    } else if let Some(name) = term.strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(term)?)
    })
}

#[cfg(test)]
mod tests {
    use super::parse_selector;

    #[test]
    fn selectors_are_read_as_kubectl_reads_them() {
        let cases = [
            ("", Some("")),
            ("a == b, c!=d", Some("a=b,c!=d")),
            ("x.io/a in (c, b),d notin(e),!f,g", Some("x.io/a in (b,c),d notin (e),!f,g")),
            ("a=b,", None),
            ("a b", None),
            ("a in b", None),
            ("=b", None),
        ];
        for (text, expected) in cases {
            assert_eq!(
                parse_selector(text).ok().map(|selector| selector.to_string()).as_deref(),
                expected,
                "{text}"
            );
        }
    }
}
