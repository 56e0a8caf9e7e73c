//! Gives every flag an environment variable: `--max-calls` reads `LANDFALL_MAX_CALLS`.

use std::ffi::OsString;

use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgGroup, ArgMatches, Command};

/// The values that turn a switch off, as clap reads them.
const OFF_VALUES: [&str; 6] = ["false", "f", "no", "n", "off", "0"];

/// Adds a variable to each flag, except to those that conflict with a flag in `arguments`.
///
/// clap would refuse a variable that conflicts with a flag, as `LANDFALL_SERVER` does with `--demo`. Here the flag wins.
/// So the arguments are parsed twice: once here, without variables, to learn which flags they give.
pub fn with_variables(mut program: Command, arguments: &[OsString]) -> Command {
    let mut without_variables = program.clone().ignore_errors(true);
    let matches = without_variables.try_get_matches_from_mut(arguments).unwrap_or_default();
    without_variables.build();

    for subcommand in without_variables.get_subcommands() {
        let name = subcommand.get_name();
        if name == "help" {
            continue;
        }
        let given = given_flags(subcommand, &matches);
        let add_variable = |flag: Arg| {
            let is_overruled = given.iter().any(|given_flag| conflict(subcommand, &flag, given_flag));
            if is_overruled { flag } else { with_variable(name, flag) }
        };
        program = program.mut_subcommand(name, |subcommand| subcommand.mut_args(add_variable));
    }
    program
}

/// The flags of this subcommand that are on the command line. There are none if another subcommand was chosen.
fn given_flags<'a>(subcommand: &'a Command, matches: &ArgMatches) -> Vec<&'a Arg> {
    match matches.subcommand() {
        Some((chosen, matches)) if chosen == subcommand.get_name() => {
            let is_given = |flag: &&Arg| matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
            subcommand.get_arguments().filter(is_given).collect()
        }
        _ => Vec::new(),
    }
}

fn with_variable(subcommand: &str, flag: Arg) -> Arg {
    let Some(long_name) = flag.get_long() else { return flag };
    let variable = variable_name(subcommand, long_name);
    let is_switch = matches!(flag.get_action(), ArgAction::SetTrue);

    // Templates write an empty value for one that is not set, and clap would count a switch that is off as given.
    if let Ok(value) = std::env::var(&variable) {
        let is_off = is_switch && OFF_VALUES.contains(&value.to_lowercase().as_str());
        if value.is_empty() || is_off {
            return flag;
        }
    }

    let flag = flag.env(variable).hide_env_values(true);
    if is_switch { flag.value_parser(BoolishValueParser::new()) } else { flag }
}

fn variable_name(subcommand: &str, long_name: &str) -> String {
    // This `--output` names a file, where every other command's names a format.
    if subcommand == "snapshot" && long_name == "output" {
        return "LANDFALL_SNAPSHOT_OUTPUT".into();
    }
    format!("LANDFALL_{}", long_name.to_uppercase().replace('-', "_"))
}

/// Whether clap refuses the two flags together: one excludes the other, or a group that allows only one has both.
fn conflict(subcommand: &Command, first: &Arg, second: &Arg) -> bool {
    let excludes = |flag: &Arg, other: &Arg| {
        subcommand.get_arg_conflicts_with(flag).iter().any(|excluded| excluded.get_id() == other.get_id())
    };
    let contains = |group: &ArgGroup, flag: &Arg| group.get_args().any(|id| id == flag.get_id());
    let share_exclusive_group = subcommand
        .get_groups()
        .any(|group| !group.clone().is_multiple() && contains(group, first) && contains(group, second));
    excludes(first, second) || excludes(second, first) || share_exclusive_group
}
