//! Policies and operator policies.

use serde_json::json;
use warren_catalog::PolicyKind;
use warren_management::{Error, PolicyView, Result, Tag};

use super::list::List;
use super::pairs_field;
use crate::show::{self, quoted};
use crate::ui::{Action, Cell, Column, Field, Page, Section};
use crate::url::Url;
use crate::web::{Done, Params, Routes, Visit};

pub(super) fn routes(routes: Routes) -> Routes {
    routes.page("policies", list).command("policy/set", ask_set, set).command("policy/delete", ask_delete, delete)
}

/// The policy that applies to something.
pub(super) fn link(vhost: &str, name: Option<&str>) -> Cell {
    name.map_or(Cell::quiet("none"), |name| {
        Cell::link(name, Section::Policies.url().with("vhost", vhost).with("search", name))
    })
}

/// Which of the two kinds a page is about.
struct Kind {
    kind: PolicyKind,
    noun: &'static str,
    /// Who may change one.
    tag: Tag,
}

impl Kind {
    fn of(visit: &Visit) -> Self {
        match visit.query.has("operator") {
            true => Self { kind: PolicyKind::Operator, noun: "operator policy", tag: Tag::Administrator },
            false => Self { kind: PolicyKind::User, noun: "policy", tag: Tag::Policymaker },
        }
    }

    /// The same address, for this kind.
    fn mark(&self, url: Url) -> Url {
        if self.kind == PolicyKind::Operator { url.with("operator", "") } else { url }
    }
}

async fn list(visit: Visit) -> Result<Page> {
    let (list, kind) = (List::new(&visit)?.keeping(&["operator"]), Kind::of(&visit));
    let policies = visit.api.policies(&visit.caller, kind.kind, list.vhost, &list.query)?;
    let columns = [
        Column::text("Name").by("name"),
        Column::text("Vhost").by("vhost"),
        Column::text("Pattern").by("pattern"),
        Column::text("Applies to").by("apply-to"),
        Column::number("Priority").by("priority"),
        Column::text("Definition"),
        Column::ACTIONS,
    ];
    let row = |it: PolicyView| {
        let [edit, delete] =
            ["policy/set", "policy/delete"].map(|form| kind.mark(Url::within(form, &it.vhost, &it.name)));
        let actions = Cell::from(visit.offer(kind.tag, Action::ask("Edit", edit)))
            .and(visit.offer(kind.tag, Action::destroy("Delete", delete)));
        let priority = it.priority.to_string().into();
        [
            it.name.into(),
            it.vhost.into(),
            Cell::code(it.pattern),
            it.apply_to.into(),
            priority,
            show::pairs(&it.definition),
            actions,
        ]
    };
    let (all, mut new) = (Section::Policies.url(), list.adding("New policy", "policy/set"));
    new.url = kind.mark(new.url);
    let title = if kind.kind == PolicyKind::Operator { "Operator policies" } else { "Policies" };
    let page = list.page(title, policies, columns, row)?;
    let page = match kind.kind {
        PolicyKind::User => page
            .about("Of those that match a queue or an exchange, the one with the highest priority applies.")
            .action(Action::go("Operator policies", all.with("operator", ""))),
        PolicyKind::Operator => {
            page.about("They cap what policies and arguments may ask for.").action(Action::go("Ordinary policies", all))
        }
    };
    Ok(page.action(visit.offer(kind.tag, new)))
}

async fn ask_set(visit: Visit) -> Result<Page> {
    let kind = Kind::of(&visit);
    visit.caller.require(kind.tag)?;
    let old = visit
        .query
        .given("name")
        .map(|name| visit.api.policy(&visit.caller, kind.kind, visit.vhost(), name))
        .transpose()?;
    let targets = ["queues", "classic_queues", "quorum_queues", "streams", "exchanges", "all"];
    let targets = if kind.kind == PolicyKind::Operator { &targets[..4] } else { &targets };
    let was = |field: fn(&PolicyView) -> String| old.as_ref().map(field).unwrap_or_default();
    let form = visit
        .new_form("Save policy")
        .with(old.is_none().then(|| Field::text("name", "Name").required().half()))
        .with(Some(visit.vhost_field()?).filter(|_| old.is_none()))
        .with(
            Field::text("pattern", "Pattern")
                .value(was(|it| it.pattern.clone()))
                .example(r"^orders\.")
                .hint("A regular expression for names."),
        )
        .with(Field::select("apply-to", "Applies to", targets).value(was(|it| it.apply_to.to_owned())).half())
        .with(Field::number("priority", "Priority").value(was(|it| it.priority.to_string())).example("0"))
        .with(
            pairs_field("definition", "Definition", "max-length = 100000")
                .value(was(|it| Params::write_pairs(&it.definition)))
                .required(),
        );
    let title =
        old.map_or_else(|| format!("New {}", kind.noun), |it| format!("The {} {}", kind.noun, quoted(&it.name)));
    Ok(Page::asking(title, form, kind.mark(Section::Policies.url())))
}

async fn set(visit: Visit) -> Result<Done> {
    let (kind, form, vhost, name) = (Kind::of(&visit), &visit.form, visit.either("vhost"), visit.either("name"));
    visit.caller.require(kind.tag)?;
    if !visit.query.has("name") && visit.api.policy(&visit.caller, kind.kind, vhost, name).is_ok() {
        return Err(Error::bad_request(format_args!("the {} {} exists already", kind.noun, quoted(name))));
    }
    let policy = json!({
        "pattern": form.text("pattern"),
        "apply-to": form.text("apply-to"),
        "priority": form.number::<i64>("priority")?.unwrap_or(0),
        "definition": form.pairs("definition")?,
    });
    visit.api.put_policy(&visit.caller, kind.kind, vhost, name, &policy).await?;
    Ok(Done::new(kind.mark(Section::Policies.url()), format!("The {} {} is in force.", kind.noun, quoted(name))))
}

async fn ask_delete(visit: Visit) -> Result<Page> {
    let kind = Kind::of(&visit);
    let policy = visit.api.policy(&visit.caller, kind.kind, visit.vhost(), visit.name())?;
    let form = visit
        .new_form("Delete policy")
        .warning(format!("{} stops applying at once to all that it matches.", quoted(&policy.name)));
    Ok(Page::asking(format!("Delete this {}?", kind.noun), form, kind.mark(Section::Policies.url())))
}

async fn delete(visit: Visit) -> Result<Done> {
    let kind = Kind::of(&visit);
    visit.api.delete_policy(&visit.caller, kind.kind, visit.vhost(), visit.name()).await?;
    Ok(Done::new(
        kind.mark(Section::Policies.url()),
        format!("The {} {} has been deleted.", kind.noun, quoted(visit.name())),
    ))
}
