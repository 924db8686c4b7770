//! The writes to one account. Each reads first, so any of them can be cut off and made again.

use cloudgate_azure::{
    ResourceId, Verb, Write,
    network::State,
    storage::{Account, file_service},
};
use cloudgate_common::settle::Next;
use cloudgate_runtime::Failure;
use serde_json::{Value, json};

use super::{Reach, Spec, owner::is_made_by_kubernetes};
use crate::{
    azure::session::{Outcome, Session, repairing},
    parameters::invalid,
};

/// Keeps new shares out of an account. Stock sets it, with no value, on a full one.
pub const SKIP_TAG: &str = "skip-matching";
/// That tag's value on an account that was made for one class or one volume.
pub const DEDICATED: &str = "dedicated";

/// The account once it is usable, and whether it had to be created.
pub async fn provide(
    session: Session<'_>,
    spec: &Spec,
    id: &ResourceId,
    subnets: &[ResourceId],
) -> Outcome<(Account, bool)> {
    let body = spec.body(session.settings, subnets);
    session
        .settle(|| async {
            Ok(match session.arm.get::<Account>(id).await? {
                None if spec.may_create => Next::Write(
                    Write::new(Verb::Create, id, body.clone()),
                    (Account::planned(id, &body), true),
                ),
                None => {
                    return Err(invalid(
                        "storageAccount",
                        format!("there is no {id}; set createAccount to make it"),
                    )
                    .into());
                }
                Some(account) => match account.state() {
                    State::Changing => Next::Wait(id.clone()),
                    State::Failed if spec.may_change(&account) && spec.matches(&account, subnets) => {
                        Next::Write(repair(&account, body.clone()), (account, false))
                    }
                    _ => {
                        require_endpoint(spec, &account)?;
                        Next::Done((account, false))
                    }
                },
            })
        })
        .await
}

/// Nodes would be told to mount the share through a private endpoint that nobody is going to make.
fn require_endpoint(spec: &Spec, account: &Account) -> Result<(), Failure> {
    let is_expected =
        spec.name.is_some() && matches!(spec.reach, Reach::Private(_)) && !spec.may_change(account);
    if is_expected && !account.properties["privateEndpointConnections"][0].is_object() {
        let problem =
            format!("account {} has no private endpoint; make one, or set createAccount", account.id.name());
        return Err(invalid("networkEndpointType", problem));
    }
    Ok(())
}

/// A PUT replaces the tags and the network rules whole, and others may have added to both.
fn repair(account: &Account, mut body: Value) -> Write {
    body["tags"] = json!(account.tags());
    if let Some(rules) = account.properties.get("networkAcls") {
        body["properties"]["networkAcls"] = rules.clone();
    }
    repairing(Write::new(Verb::Put, &account.id, body))
}

/// What can only be done once the account exists.
pub async fn finish(session: Session<'_>, spec: &Spec, account: &ResourceId) -> Outcome<()> {
    let id = file_service(account);
    let wanted = spec.file_service();
    if !wanted.is_null() {
        let written = session.settle(|| async {
            let present = session.arm.get::<Value>(&id).await?;
            Ok(match present {
                Some(present) if spec.matches_file_service(&present) => Next::Done(()),
                // This PUT leaves the settings that it does not name as they are.
                _ => Next::Write(
                    Write::new(Verb::Put, &id, wanted.clone()).changing(
                        "properties",
                        "(default)",
                        &wanted["properties"],
                    ),
                    (),
                ),
            })
        });
        written.await?;
    }
    match &spec.reach {
        Reach::Private(link) => link.connect(session, account).await,
        Reach::Open | Reach::Subnets { .. } => Ok(()),
    }
}

pub async fn close(session: Session<'_>, id: &ResourceId) -> Outcome<()> {
    set_skip_tag(session, id, |present, _| present.is_none()).await
}

/// Lets new shares into an account that had been full. A tag that a person set, with a value, stays.
pub async fn reopen(session: Session<'_>, id: &ResourceId) -> Outcome<()> {
    set_skip_tag(session, id, |present, account| present == Some("") && is_made_by_kubernetes(account)).await
}

/// Adds the tag if it is missing and removes it if not, provided that `should_flip` agrees.
async fn set_skip_tag(
    session: Session<'_>,
    id: &ResourceId,
    should_flip: fn(Option<&str>, &Account) -> bool,
) -> Outcome<()> {
    session
        .settle(|| async {
            let account = session.arm.get::<Account>(id).await?;
            let account = account.filter(|account| should_flip(account.tags().get(SKIP_TAG), account));
            let Some(mut tags) = account.map(|account| account.tags()) else { return Ok(Next::Done(())) };
            let (old, new) = if tags.get(SKIP_TAG).is_some() {
                tags.remove(SKIP_TAG);
                ("\"\"", "(none)")
            } else {
                tags.set(SKIP_TAG, "");
                ("(none)", "\"\"")
            };
            let write = Write::new(Verb::Patch, id, json!({"tags": tags}));
            Ok(Next::Write(write.changing(&format!("tags.{SKIP_TAG}"), old, new), ()))
        })
        .await
}
