//! `tfbelay recover`.

use crate::{
    ci::process_env,
    engine::{
        args::{Invocation, VARIABLES},
        variables,
    },
    exit::{OrRefuse, Refusal},
    journal::relay::sockets,
    process::{
        dismissal::Dismissal,
        options::{self, Options},
    },
    recover::{self, RecoverOptions, import::ImportArg, units::Unit},
    sys::{debug, files},
};
use clap::builder::BoolishValueParser;
use std::{fs, path::PathBuf, time::Duration};

/// Finish what killed runs left, in this directory and below it. Safe to repeat
#[derive(clap::Args)]
pub struct Args {
    /// Import the untracked objects. With ADDRESS=ID, also an uncertain one that you have found. Repeat it, or give one a line
    #[arg(
        long,
        env = "TFBELAY_IMPORT",
        value_name = "ADDRESS=ID",
        num_args = 0..=1,
        default_missing_value = "true",
        value_delimiter = '\n',
        value_parser = ImportArg::parse
    )]
    import: Vec<ImportArg>,

    /// Push and unlock even where a run's death cannot be proved, as from a copied run directory
    #[arg(long, env = "TFBELAY_ASSUME_DEAD", value_parser = BoolishValueParser::new())]
    assume_dead: bool,

    /// Close this run, or every run that still needs a person: you have seen to it
    #[arg(
        long,
        env = "TFBELAY_DISMISS",
        value_name = "RUN_ID",
        num_args = 0..=1,
        default_missing_value = "true",
        value_parser = Dismissal::parse
    )]
    dismiss: Option<Dismissal>,

    /// Time for a run that is still alive to stop [default: that run's own]
    #[arg(long, env = "TFBELAY_GRACE", value_name = "DURATION", value_parser = options::duration)]
    grace: Option<Duration>,

    /// Recover every run in this run directory, wherever it ran
    #[arg(long, env = "TFBELAY_RUN_DIR", value_name = "DIR")]
    run_dir: Option<PathBuf>,

    /// Write the JSON report to this file too
    #[arg(long, env = "TFBELAY_REPORT", value_name = "FILE")]
    report: Option<PathBuf>,

    /// Also take over the dead runs that this store holds for the current directory's state
    #[arg(long, env = "TFBELAY_STORE", value_name = "URL")]
    store: Option<String>,

    /// If this recover falls silent for so long, another may take over [default: 2m]
    #[arg(long, env = "TFBELAY_LEASE", value_name = "DURATION", value_parser = options::lease)]
    lease: Option<Duration>,

    /// Keep a dead run's lock while its objects may exist outside the state. This is the default
    #[arg(long, env = "TFBELAY_BLOCK_ON_LOSS", default_value_t = true, value_parser = BoolishValueParser::new())]
    block_on_loss: bool,

    /// Release a dead run's lock even then
    #[arg(long)]
    no_block_on_loss: bool,

    /// Show each decision and each call of the engine. No secret is shown
    #[arg(long, env = "TFBELAY_DEBUG", value_parser = BoolishValueParser::new())]
    debug: bool,

    #[arg(long, hide = true)]
    after: Option<String>,

    /// The run's -var and -var-file flags, which are not stored, for encrypted state and imports
    #[arg(last = true, value_name = "VARIABLES")]
    variables: Vec<String>,
}

pub fn run(args: Args) -> Result<u8, Refusal> {
    let only_unit = Unit::enter();
    if args.debug {
        debug::switch_on();
    }
    let given = Invocation::new("apply").with_words(args.variables);
    if given != given.derive("apply", VARIABLES) {
        return Err(Refusal::new("after `--`, recover takes only -var and -var-file flags."));
    }
    let mut variables = Invocation::parse(&["apply".to_owned()], &process_env).words_of(VARIABLES);
    for word in given.words_of(VARIABLES) {
        variables.extend(copy_if_piped(word)?);
    }
    let options = Options {
        grace: args.grace,
        run_dir: args.run_dir,
        report: args.report,
        store: args.store,
        lease: args.lease,
        block_on_loss: args.block_on_loss && !args.no_block_on_loss,
        // The only applies are those of imports, which create nothing.
        no_journal: true,
        dismiss: args.dismiss,
        debug: args.debug,
        ..Options::default()
    };
    let wanted = RecoverOptions {
        import: args.import.iter().any(|arg| *arg != ImportArg::Switch(false)),
        given_ids: args.import.into_iter().filter_map(ImportArg::into_given).collect(),
        assume_dead: args.assume_dead,
        variables,
        only_supervisor: args.after,
        only_unit,
    };
    let result = recover::run(options, &wanted);
    sockets::remove_abandoned();
    result
}

/// `recover` calls the engine many times, and a pipe can be read only once. So the calls get a copy of its content.
fn copy_if_piped(word: String) -> Result<Vec<String>, Refusal> {
    let Some(name) = word.strip_prefix("-var-file=").filter(|name| files::is_pipe(name.as_ref())) else {
        return Ok(vec![word]);
    };
    let content = fs::read(name).or_refuse(format_args!("read {name}"))?;
    // The engine knows JSON by the file's name, which such a copy lacks.
    if cfg!(target_os = "linux") && !name.ends_with(".json") {
        let copy = files::in_memory(&content).or_refuse(format_args!("keep a copy of {name}"))?;
        return Ok(vec![format!("-var-file={}", copy.display())]);
    }
    Ok(variables::from_file(name, &content, None))
}
