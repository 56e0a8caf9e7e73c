//! Gives every flag an environment variable: `--max-calls` reads `LANDFALL_MAX_CALLS`.

use std::ffi::OsString;

use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command};

/// Its `--output` names a file, where every other command's names a format.
const RENAMED: [(&str, &str, &str); 1] = [("snapshot", "output", "LANDFALL_SNAPSHOT_OUTPUT")];
const OFF: [&str; 6] = ["false", "f", "no", "n", "off", "0"];

/// clap would refuse a variable that conflicts with a flag, as `LANDFALL_SERVER` does with `--demo`. Here the flag wins.
pub fn with_variables(mut program: Command, arguments: &[OsString]) -> Command {
    let mut built = program.clone().ignore_errors(true);
    let matches = built.try_get_matches_from_mut(arguments).unwrap_or_default();
    built.build();
    for command in built.get_subcommands().filter(|it| it.get_name() != "help") {
        let name = command.get_name();
        let matches = matches.subcommand().filter(|(chosen, _)| *chosen == name).map(|(_, matches)| matches);
        let source = |arg: &Arg| matches.and_then(|it| it.value_source(arg.get_id().as_str()));
        let given: Vec<_> = command.get_arguments().filter(|it| source(it) == Some(ValueSource::CommandLine)).collect();
        program = program.mut_subcommand(name, |it| {
            it.mut_args(|arg| match given.iter().any(|other| conflict(command, &arg, other)) {
                true => arg,
                false => with_variable(name, arg),
            })
        });
    }
    program
}

fn with_variable(command: &str, arg: Arg) -> Arg {
    let Some(flag) = arg.get_long() else { return arg };
    let variable = match RENAMED.iter().find(|it| (it.0, it.1) == (command, flag)) {
        Some((.., variable)) => (*variable).to_owned(),
        None => format!("LANDFALL_{}", flag.to_uppercase().replace('-', "_")),
    };
    let is_switch = matches!(arg.get_action(), ArgAction::SetTrue);
    // Templates write an empty value for one that is not set, and clap would count a switch that is off as given.
    let is_unset = |value: String| value.is_empty() || is_switch && OFF.contains(&value.to_lowercase().as_str());
    if std::env::var(&variable).is_ok_and(is_unset) {
        return arg;
    }
    let arg = arg.env(variable).hide_env_values(true);
    if is_switch { arg.value_parser(BoolishValueParser::new()) } else { arg }
}

fn conflict(command: &Command, a: &Arg, b: &Arg) -> bool {
    let excludes = |a: &Arg, b: &Arg| command.get_arg_conflicts_with(a).iter().any(|it| it.get_id() == b.get_id());
    let are_rivals = command.get_groups().any(|group| {
        !group.clone().is_multiple() && [a, b].iter().all(|arg| group.get_args().any(|id| id == arg.get_id()))
    });
    excludes(a, b) || excludes(b, a) || are_rivals
}
