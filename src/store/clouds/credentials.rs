//! Joins sources of credentials to the machine on one side, and to object_store on the other.

use super::{
    crypto::Ring,
    network::{Network, Rejection, is_certificate_error},
};
use crate::{
    store::settings::Settings,
    sys::{
        child::{self, Placement},
        files,
        process_table::{ASIDE, MARK},
        signals::{self, Signal},
    },
};
use bytes::Bytes;
use object_store::CredentialProvider;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, ProvideCredential,
    ProvideCredentialDyn, Result, SigningCredential, StaticEnv, time::Timestamp,
};
use std::{
    fmt, fs,
    io::{self, Read, Seek},
    path::PathBuf,
    process::{Command, Stdio},
    sync::Arc,
};
use tokio::sync::{Mutex, oneshot};

/// What a source of credentials may use: variables, files, programs and the network.
pub fn context(settings: &Settings, network: &Network) -> Context {
    let machine = Machine { work_dir: settings.work_dir.clone(), network: network.clone() };
    let home_dir = settings.variable(&["HOME"]).map(Into::into);
    Context::new()
        .with_env(StaticEnv { home_dir, envs: settings.variables.clone() })
        .with_file_read(machine.clone())
        .with_http_send(machine.clone())
        .with_command_execute(machine)
        .with_crypto(Ring)
}

/// Sends a request to a service that gives credentials, and returns the body of a good answer.
pub async fn ask(context: &Context, service: &str, request: http::Request<Bytes>) -> Result<Bytes> {
    let response = context.http_send(request).await?;
    if response.status().is_success() {
        return Ok(response.into_body());
    }
    let rejection = Rejection::new(response.status(), response.body());
    let error = Error::credential_invalid(format!("{service} answered {rejection}"));
    Err(error.set_retryable(rejection.is_transient()))
}

/// A POST of a form.
pub fn form(url: &str, fields: Vec<(&str, &str)>) -> Result<http::Request<Bytes>> {
    let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let request = http::Request::post(url).header("content-type", "application/x-www-form-urlencoded");
    Ok(request.body(body.into())?)
}

#[derive(Clone, Debug)]
struct Machine {
    /// The engine's, where it looks for a relative path.
    work_dir: PathBuf,
    network: Network,
}

impl FileRead for Machine {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        fs::read(self.work_dir.join(path))
            .map_err(|error| Error::config_invalid(format!("cannot read a file: {error}")).with_source(error))
    }
}

impl HttpSend for Machine {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        self.network.sign_in(request).await.map_err(|error| {
            if is_certificate_error(&error) {
                return Error::unexpected(format!("the certificate of {host} is not trusted"));
            }
            Error::unexpected(format!("{host} did not answer")).set_retryable(true)
        })
    }
}

/// For an AWS profile's `credential_process`, and for the Azure CLI.
impl CommandExecute for Machine {
    async fn command_execute(&self, program: &str, args: &[&str]) -> Result<CommandOutput> {
        let mut command = Command::new(program);
        command.args(args).current_dir(&self.work_dir);
        run(command)
            .await
            .map_err(|error| Error::command_unavailable(format!("cannot run {program}: {error}")))
    }
}

async fn run(mut command: Command) -> io::Result<CommandOutput> {
    let mut output = files::anonymous()?;
    // It must go on working while the run's own processes are paused or killed.
    command.env(MARK, ASIDE).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(Stdio::null());
    let (sender, ended) = oneshot::channel();
    let group = child::spawn(command, Placement::default(), move |end| {
        let _ = sender.send(end);
    })?;
    let mut running = Running { group, ended };
    let status = (&mut running.ended).await.map_err(io::Error::other)?.exit_code().into();
    let mut stdout = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut stdout)?;
    Ok(CommandOutput { status, stdout, stderr: Vec::new() })
}

/// Kills a program whose answer nobody waits for any more.
struct Running {
    group: i32,
    ended: oneshot::Receiver<child::Ended>,
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.ended.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
            signals::send_to_group(self.group, Signal::SIGKILL);
        }
    }
}

/// A source of credentials, chosen at run time. It is asked again shortly before its last answer expires.
pub struct Source<C> {
    provider: Box<dyn ProvideCredentialDyn<Credential = C>>,
    current: Mutex<Option<C>>,
}

impl<C: SigningCredential> Source<C> {
    pub fn new(provider: impl ProvideCredential<Credential = C>) -> Self {
        Self { provider: Box::new(provider), current: Mutex::new(None) }
    }

    pub async fn get(&self, context: &Context) -> Result<C> {
        let mut current = self.current.lock().await;
        if !current.is_valid() {
            match self.provider.provide_credential_dyn(context).await {
                Ok(found @ Some(_)) => *current = found,
                // The old one may have a minute or two left, in which much can still be stored.
                _ if current.is_valid_at(Timestamp::now()) => {}
                Ok(None) => *current = None,
                Err(error) => return Err(error),
            }
        }
        current.clone().ok_or_else(|| Error::credential_invalid("no credentials were found"))
    }

    pub fn for_store<Used>(self, context: Context, convert: fn(C) -> Option<Used>) -> Arc<ForStore<C, Used>> {
        Arc::new(ForStore { source: self, context, convert })
    }
}

impl<C: SigningCredential> ProvideCredential for Source<C> {
    type Credential = C;

    async fn provide_credential(&self, context: &Context) -> Result<Option<C>> {
        self.get(context).await.map(Some)
    }
}

impl<C> fmt::Debug for Source<C> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Source(hidden)")
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct SignInFailed {
    cause: String,
    pub is_transient: bool,
}

/// A source as object_store takes it.
pub struct ForStore<Found, Used> {
    source: Source<Found>,
    context: Context,
    convert: fn(Found) -> Option<Used>,
}

#[async_trait::async_trait]
impl<Found: SigningCredential, Used: Send + Sync> CredentialProvider for ForStore<Found, Used> {
    type Credential = Used;

    async fn get_credential(&self) -> object_store::Result<Arc<Used>> {
        let failed = match self.source.get(&self.context).await.map(self.convert) {
            Ok(Some(credential)) => return Ok(Arc::new(credential)),
            Ok(None) => {
                SignInFailed { cause: "the credentials are not valid".to_owned(), is_transient: false }
            }
            Err(error) => SignInFailed { cause: error.to_string(), is_transient: error.is_retryable() },
        };
        Err(object_store::Error::Generic { store: "credentials", source: Box::new(failed) })
    }
}

impl<Found, Used> fmt::Debug for ForStore<Found, Used> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.source.fmt(formatter)
    }
}
