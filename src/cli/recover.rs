//! `tfbelay recover`.

use crate::{
    ci::process_env,
    engine::args::{Invocation, VARIABLES},
    exit::Refusal,
    journal::relay::sockets,
    process::options::{self, Options},
    recover::{self, RecoverOptions},
    sys::debug,
};
use clap::builder::BoolishValueParser;
use std::{path::PathBuf, time::Duration};

/// Finish what killed runs left, in this directory and below it. Safe to repeat
#[derive(clap::Args)]
pub struct Args {
    /// Import the untracked objects
    #[arg(long, env = "TFBELAY_IMPORT", value_parser = BoolishValueParser::new())]
    import: bool,

    /// Push and unlock even where a run's death cannot be proved, as from a copied run directory
    #[arg(long, env = "TFBELAY_ASSUME_DEAD", value_parser = BoolishValueParser::new())]
    assume_dead: bool,

    /// Stop reporting the runs that still need a person: you have seen to them
    #[arg(long, env = "TFBELAY_DISMISS", value_parser = BoolishValueParser::new())]
    dismiss: bool,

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

    /// Keep a dead run's lock while the state lacks objects that it created
    #[arg(long, env = "TFBELAY_BLOCK_ON_LOSS", value_parser = BoolishValueParser::new())]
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
    if args.debug {
        debug::switch_on();
    }
    let given = Invocation::new("apply").with_words(args.variables.clone());
    if given != given.derive("apply", VARIABLES) {
        return Err(Refusal::new("after `--`, recover takes only -var and -var-file flags."));
    }
    let variables =
        Invocation::parse(&["apply".to_owned()], &process_env).with_words(args.variables).words_of(VARIABLES);
    let options = Options {
        grace: args.grace,
        run_dir: args.run_dir,
        report: args.report,
        store: args.store,
        lease: args.lease,
        block_on_loss: args.block_on_loss && !args.no_block_on_loss,
        // The only applies are those of imports, which create nothing.
        no_journal: true,
        ..Options::default()
    };
    let wanted = RecoverOptions {
        import: args.import,
        assume_dead: args.assume_dead,
        dismiss: args.dismiss,
        variables,
        only_supervisor: args.after,
    };
    let result = recover::run(options, &wanted);
    sockets::remove_abandoned();
    result
}
