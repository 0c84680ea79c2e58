//! Turns the error of a request into one of the store's own, which holds no secret.

use super::{
    address::{Address, Cloud},
    clouds::{self, Rejection, SignInFailed},
    error::Error,
};
use object_store::client::HttpError;
use std::{collections::BTreeSet, io};

type AnyError = dyn std::error::Error + 'static;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    List,
    Read,
    Write,
    Delete,
}

/// `allowed` has the kinds of request that have succeeded before.
pub fn explain(error: &AnyError, access: Access, address: &Address, allowed: &BTreeSet<Access>) -> Error {
    let (store, action) = (address.to_string(), access.action());
    let denied = |cause: String| {
        let all = [Access::List, Access::Read, Access::Write, Access::Delete];
        let in_doubt = all.into_iter().filter(|other| *other == access || !allowed.contains(other));
        Error::Denied { store: store.clone(), action, permissions: permissions(in_doubt, address), cause }
    };
    if let Some(failed) = find::<SignInFailed>(error) {
        return Error::SignIn { store, cause: failed.to_string(), is_transient: failed.is_transient };
    }
    if let Some(rejection) = find::<Rejection>(error) {
        let cause = rejection.to_string();
        return if rejection.is_denial() {
            denied(cause)
        } else if rejection.is_for_lack_of_bucket() {
            Error::NoBucket { store, cause }
        } else {
            Error::Failed { store, action, cause, is_transient: rejection.is_transient() }
        };
    }
    let cause = causes(error).last().unwrap_or(error).to_string();
    if find::<HttpError>(error).is_some() {
        return Error::Failed { store, action, cause, is_transient: !clouds::is_certificate_error(error) };
    }
    let kind = find::<io::Error>(error).map(io::Error::kind);
    if matches!(kind, Some(io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem)) {
        return denied(cause);
    }
    // S3 answers a batch of deletes with 200, and object_store gives each key's refusal only as text.
    match cause.rsplit_once("(code: ").map(|(_, code)| code.trim_end_matches(')')) {
        Some("AccessDenied") => denied("AccessDenied".to_owned()),
        Some(code) => Error::Failed { store, action, cause: code.to_owned(), is_transient: true },
        None => Error::Failed { store, action, cause, is_transient: false },
    }
}

fn causes(error: &AnyError) -> impl Iterator<Item = &AnyError> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn find<T: std::error::Error + 'static>(error: &AnyError) -> Option<&T> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

fn permissions(kinds: impl Iterator<Item = Access>, address: &Address) -> String {
    let Address::Bucket(bucket) = address else { return "read and write access to the directory".to_owned() };
    let mut names: Vec<_> = kinds.map(|access| access.permission(bucket.cloud)).collect();
    names.dedup();
    names.join(", ")
}

impl Access {
    fn action(self) -> &'static str {
        match self {
            Self::List => "list objects",
            Self::Read => "read an object",
            Self::Write => "write an object",
            Self::Delete => "delete an object",
        }
    }

    fn permission(self, cloud: Cloud) -> &'static str {
        match (cloud, self) {
            (Cloud::S3, Self::List) => "s3:ListBucket",
            (Cloud::S3, Self::Read) => "s3:GetObject",
            (Cloud::S3, Self::Write) => "s3:PutObject",
            (Cloud::S3, Self::Delete) => "s3:DeleteObject",
            (Cloud::Google, Self::List) => "storage.objects.list",
            (Cloud::Google, Self::Read) => "storage.objects.get",
            (Cloud::Google, Self::Write) => "storage.objects.create",
            (Cloud::Google, Self::Delete) => "storage.objects.delete",
            (Cloud::Azure, Self::List | Self::Read) => "blobs/read",
            (Cloud::Azure, Self::Write) => "blobs/write",
            (Cloud::Azure, Self::Delete) => "blobs/delete",
        }
    }
}
