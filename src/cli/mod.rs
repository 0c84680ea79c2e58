//! The command line, with one file for each subcommand that has work of its own.

mod check;
mod recover;
mod replay;
mod report;
mod run;

use crate::{
    engine::{binary, family::RELAY_COMMAND},
    exit::{self, OrRefuse, Refusal},
    journal::relay,
    process::options::Options,
    sys::{
        debug, process,
        say::{self, say},
    },
};
use clap::{CommandFactory, Parser};
use std::{env, ffi::OsString, io, os::fd::AsFd};

const EXIT_CODES: &str = "\
Exit codes:
  the engine's  nothing stopped the run
  128+n         stopped by signal n
  124           stopped by --timeout or --deadline
  123           the engine succeeded but a check failed, or something still needs a person
  125           tfbelay refused or failed
  126, 127      the command cannot be run, or was not found";

/// Runs Terraform or OpenTofu so that a cancelled job leaves no broken state, stuck lock or unnamed object
#[derive(Parser)]
#[command(name = "tfbelay", version, after_help = EXIT_CODES, max_term_width = 110)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    disable_help_subcommand = true
)]
#[command(subcommand_value_name = "SUBCOMMAND", subcommand_help_heading = "Subcommands")]
struct Cli {
    #[command(flatten)]
    options: Options,

    /// An engine and its arguments, or a script that calls one
    #[arg(required = true, trailing_var_arg = true, value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,

    #[command(subcommand)]
    subcommand: Option<Subcommand>,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    Recover(recover::Args),
    Report(report::Args),
    Check(check::Args),
    #[command(name = "replay-journal", hide = true)]
    Replay(replay::Args),
    /// Print a completion script for a shell
    Completions {
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man,
}

pub fn main() -> u8 {
    process::unset_empty_variables("TFBELAY_");
    parse_and_run(env::args_os().collect()).unwrap_or_else(|refusal| {
        say(refusal.reason, &refusal.message);
        refusal.code
    })
}

fn parse_and_run(mut args: Vec<OsString>) -> Result<u8, Refusal> {
    // The relay's subcommand is not for people, so the help and the completions do not know it.
    if args.get(1).is_some_and(|word| word == RELAY_COMMAND) {
        return Ok(relay::server::main());
    }
    relay::nested::leave_relay(&args)?;
    if args.first().is_some_and(binary::is_engine) {
        args.splice(..0, ["tfbelay".into(), "--".into()]);
    }
    match Cli::try_parse_from(&args) {
        Ok(cli) if !args.iter().any(|arg| arg == "--") && cli.command.first().is_some_and(is_subcommand) => {
            Err(Refusal::new(format!("put the options after `{}`.", cli.command[0].display())))
        }
        Ok(cli) => dispatch(cli),
        Err(error) => {
            let _ = error.print();
            // The help and the version come as errors too.
            Ok(if error.use_stderr() { exit::REFUSED } else { 0 })
        }
    }
}

fn is_subcommand(word: &OsString) -> bool {
    Cli::command().find_subcommand(word).is_some()
}

fn dispatch(mut cli: Cli) -> Result<u8, Refusal> {
    cli.options.block_on_loss &= !cli.options.no_block_on_loss;
    if cli.subcommand.is_none() && cli.options.debug {
        debug::switch_on();
    }
    let mut page = Vec::new();
    match cli.subcommand {
        None => return run::run(cli.options, &cli.command[0], &cli.command[1..]),
        Some(Subcommand::Recover(args)) => return recover::run(args),
        Some(Subcommand::Check(args)) => return Ok(check::run(&args)),
        Some(Subcommand::Replay(args)) => page = replay::run(&args)?,
        Some(Subcommand::Report(args)) => page = report::render(&args)?.into_bytes(),
        Some(Subcommand::Completions { shell }) => {
            clap_complete::generate(shell, &mut Cli::command(), "tfbelay", &mut page)
        }
        Some(Subcommand::Man) => man_page(&mut page).or_refuse("make the man page")?,
    }
    match say::write_all(io::stdout().as_fd(), &page) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(0),
        written => written.map(|()| 0).or_refuse("write to stdout"),
    }
}

/// One page, with a section for each subcommand that has options.
fn man_page(page: &mut Vec<u8>) -> io::Result<()> {
    let mut command = Cli::command();
    command.build();
    let man = clap_mangen::Man::new(command.clone());
    man.render_title(page)?;
    man.render_name_section(page)?;
    man.render_synopsis_section(page)?;
    man.render_options_section(page)?;
    for subcommand in command
        .get_subcommands()
        .filter(|subcommand| subcommand.get_arguments().count() > 1 && !subcommand.is_hide_set())
    {
        let mut options = Vec::new();
        clap_mangen::Man::new(subcommand.clone()).render_options_section(&mut options)?;
        let about = subcommand.get_about().map(ToString::to_string).unwrap_or_default();
        let heading = format!(".SH \"TFBELAY {}\"\n{about}.", subcommand.get_name().to_uppercase());
        page.extend(String::from_utf8_lossy(&options).replacen(".SH OPTIONS", &heading, 1).bytes());
    }
    page.extend(
        format!(".SH \"EXIT STATUS\"\n.nf\n{}\n.fi\n", EXIT_CODES.trim_start_matches("Exit codes:\n"))
            .bytes(),
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_and_the_man_page_name_every_option() {
        let reference =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md")).unwrap();
        let mut page = Vec::new();
        man_page(&mut page).unwrap();
        let page = String::from_utf8(page).unwrap().replace("\\-", "-");
        let command = Cli::command();
        let arguments = command.get_subcommands().chain([&command]).flat_map(clap::Command::get_arguments);
        for name in arguments.filter(|argument| !argument.is_hide_set()).filter_map(clap::Arg::get_long) {
            assert!([&reference, &page].iter().all(|text| text.contains(&format!("--{name}"))), "{name}");
        }
    }
}
