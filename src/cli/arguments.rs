//! What holds for the arguments of every command.

use std::ffi::OsString;

use clap::{Arg, ArgMatches, Command, error::ErrorKind};

use super::names;

pub fn parse(
    cli: Command,
    words: impl IntoIterator<Item = impl Into<OsString>>,
) -> Result<ArgMatches, clap::Error> {
    let mut cli = cli.bin_name(names::program());
    let mut words: Vec<_> = words.into_iter().map(Into::into).collect();
    // As in kubectl, flags may come before the command.
    if let Some(index) = position_of_command(&cli, &words) {
        words[1..=index].rotate_right(1);
    }
    let matches = cli.try_get_matches_from_mut(words)?;
    if let Some((name, given)) = matches.subcommand()
        && let Some(command) = cli.find_subcommand(name)
        && let Some(arg) = command.get_arguments().find(|arg| is_blank(arg, given))
    {
        let variable = arg.get_env().map(|name| format!(" (or {})", name.display())).unwrap_or_default();
        let message = format!("the value of '{arg}'{variable} is empty; give one, or leave it out");
        return Err(command.clone().error(ErrorKind::InvalidValue, message));
    }
    Ok(matches)
}

fn position_of_command(cli: &Command, words: &[OsString]) -> Option<usize> {
    let takes_next = |word: &str| {
        let flags = cli.get_subcommands().flat_map(Command::get_arguments);
        flags.filter(|arg| arg.get_action().takes_values() && !arg.is_require_equals_set()).any(|arg| {
            arg.get_long().is_some_and(|long| word == format!("--{long}"))
                || arg.get_short().is_some_and(|short| word == format!("-{short}"))
        })
    };
    let mut index = 1;
    while let Some(flag) = words.get(index)?.to_str().filter(|word| word.starts_with('-')) {
        index += 1 + usize::from(takes_next(flag));
    }
    cli.find_subcommand(&words[index])?;
    Some(index)
}

/// An unset shell variable must not select everything. Only a list of identities may be empty.
fn is_blank(arg: &Arg, given: &ArgMatches) -> bool {
    let is_identities = arg.get_value_names().is_some_and(|names| names == ["USERS"] || names == ["GROUPS"]);
    let mut values = given.get_raw(arg.get_id().as_str()).into_iter().flatten();
    !is_identities && values.any(|value| value.to_string_lossy().trim().is_empty())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::commands::Cli;

    /// `''` stands for an empty word, and `_` for a space.
    fn parsed(line: &str) -> Result<ArgMatches, clap::Error> {
        parse(
            Cli::command(),
            format!("syncer {line}").split(' ').map(|word| word.replace("''", "").replace('_', " ")),
        )
    }

    #[test]
    fn an_empty_value_is_refused() {
        for line in [
            "orphans --delete -l ''",
            "orphans --delete -l _",
            "orphans --delete --kind ''",
            "orphans --delete --name=",
            "orphans --delete -n ''",
            "orphans --delete ''",
            "adopt widget -l ''",
            "adopt widget a ''",
            "observe widget/a --policy ''",
            "release ''",
            "status --context ''",
            "rbac -f a --side home --user ''",
            "run --policy-selector ''",
        ] {
            assert!(parsed(line).unwrap_err().to_string().contains("is empty"), "{line}");
        }
        parsed("webhook --tls-cert a --tls-key b --web-ui-users= --web-ui-groups=").unwrap();
    }

    #[test]
    fn flags_may_come_before_the_command() {
        for (line, command, context) in [
            ("--context a status", "status", "a"),
            ("--context=a status plan", "status", "a"),
            ("--context plan status", "status", "plan"),
            ("-n run --dry-run --yes --context a adopt cm/b", "adopt", "a"),
            ("--leader-elect --context a run", "run", "a"),
        ] {
            let matches = parsed(line).unwrap();
            let (name, given) = matches.subcommand().unwrap();
            assert_eq!((name, given.get_one::<String>("context").unwrap().as_str()), (command, context));
        }
        assert_eq!(parsed("--version").unwrap_err().kind(), ErrorKind::DisplayVersion);
        assert!(parsed("--context").is_err() && parsed("--context a crd").is_err());
    }
}
