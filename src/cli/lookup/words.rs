//! Objects as kubectl names them: `deploy/a svc/b`, `deploy a b`, `deploy,svc` or `all`.

/// A kind and a name as they were typed. One that is left out stands for any.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ObjectPattern<'a> {
    pub kind: Option<&'a str>,
    pub name: Option<&'a str>,
}

impl ObjectPattern<'_> {
    pub const ANY: Self = Self { kind: None, name: None };
}

pub fn parse(words: &[String]) -> Result<Vec<ObjectPattern<'_>>, String> {
    let Some((first, rest)) = words.split_first() else { return Ok(vec![ObjectPattern::ANY]) };
    let (kinds, first_name) = match first.split_once('/') {
        Some((kinds, name)) => (kinds, Some(name)),
        None => (first.as_str(), None),
    };
    let mut named = Vec::from_iter(first_name.map(|name| (kinds, name)));
    for word in rest {
        match word.split_once('/') {
            Some((kind, name)) if first_name.is_some() || kind == kinds => named.push((kind, name)),
            // After a bare kind, `a/b` is more likely a namespace and a name, and is refused below.
            _ => named.push((kinds, word)),
        }
    }
    if named.is_empty() {
        return for_each_kind(kinds, None);
    }
    let mut patterns = Vec::new();
    for (kinds, name) in named {
        if matches!(name, "" | "." | "..") || name.contains('/') {
            return Err(format!(
                "{name:?} is not the name of a {kinds}; write KIND/NAME, and the namespace with -n"
            ));
        }
        patterns.extend(for_each_kind(kinds, Some(name))?);
    }
    Ok(patterns)
}

fn for_each_kind<'a>(kinds: &'a str, name: Option<&'a str>) -> Result<Vec<ObjectPattern<'a>>, String> {
    let pattern = |kind| match kind {
        "" => Err(format!("a kind is missing in {kinds:?}; write KIND/NAME, or KIND,KIND without spaces")),
        "all" => Ok(ObjectPattern { kind: None, name }),
        kind => Ok(ObjectPattern { kind: Some(kind), name }),
    };
    kinds.split(',').map(pattern).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<String, String> {
        let words: Vec<_> = line.split_whitespace().map(String::from).collect();
        let show = |ObjectPattern { kind, name }| format!("{}/{}", kind.unwrap_or("*"), name.unwrap_or("*"));
        Ok(parse(&words)?.into_iter().map(show).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn every_form_that_kubectl_takes_is_understood() {
        for (line, expected) in [
            ("deploy/a svc/b", "deploy/a svc/b"),
            ("deploy a b", "deploy/a deploy/b"),
            ("deploy deploy/a", "deploy/a"),
            ("deploy,svc", "deploy/* svc/*"),
            ("deploy,svc a", "deploy/a svc/a"),
            ("all", "*/*"),
            ("", "*/*"),
        ] {
            assert_eq!(parsed(line).unwrap(), expected);
        }
        for line in
            ["deploy/", "/a", "deploy,", "deploy, svc", "deploy team-a/web", "deploy/a/b", "deploy .."]
        {
            assert!(parsed(line).is_err(), "{line}");
        }
    }
}
