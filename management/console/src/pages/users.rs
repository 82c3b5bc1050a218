//! Users.

use serde_json::Value as Json;
use warren_catalog::{Limit, Limited};
use warren_management::{Error, Password, Result, Tag, UserView};

use super::list::List;
use super::{limits, permissions};
use crate::show::{self, quoted};
use crate::ui::{Action, Card, Cell, Column, Facts, Field, Page, Section};
use crate::url::Url;
use crate::web::{Done, Routes, Visit};

pub(super) fn routes(routes: Routes) -> Routes {
    routes.page("users", list).page("user", page).command("user/set", ask_set, set).command(
        "user/delete",
        ask_delete,
        delete,
    )
}

fn password(user: &UserView) -> Cell {
    if user.password_hash.is_empty() { Cell::quiet("none") } else { "set".into() }
}

async fn list(visit: Visit) -> Result<Page> {
    let list = List::new(&visit)?.global();
    let users = visit.api.users(&visit.caller, &list.query)?;
    let columns = [
        Column::text("Name").by("name"),
        Column::text("Tags").by("tags"),
        Column::text("Password"),
        Column::text("Limits"),
    ];
    let row = |it: UserView| {
        [
            Cell::link(&it.name, Url::named("user", &it.name)),
            show::badges(&it.tags),
            password(&it),
            limits::cell(&it.limits),
        ]
    };
    Ok(list.page("Users", users, columns, row)?.action(Action::create("New user", Url::of("user/set"))))
}

async fn page(visit: Visit) -> Result<Page> {
    let user = visit.api.user(&visit.caller, visit.name())?;
    let facts = Facts::list()
        .with(
            "Tags",
            if user.tags.is_empty() {
                Cell::quiet("none, so this user cannot log in here")
            } else {
                show::badges(&user.tags)
            },
        )
        .with("Password", password(&user))
        .with("Limits", limits::cell(&user.limits));
    Ok(Page::live(&user.name)
        .about("User")
        .action(Action::ask("Edit", Url::named("user/set", &user.name)))
        .action(Action::destroy("Delete", Url::named("user/delete", &user.name)))
        .with(Card::new("Details").with(facts))
        .with_all(permissions::cards(&visit, "user")?))
}

async fn ask_set(visit: Visit) -> Result<Page> {
    visit.caller.require(Tag::Administrator)?;
    let old = visit.query.given("name").map(|name| visit.api.user(&visit.caller, name)).transpose()?;
    let hint = if old.is_some() {
        "Empty keeps it. A new one ends this user's console sessions."
    } else {
        "Without one, only a certificate logs in."
    };
    let tags = Field::text("tags", "Tags").value(old.as_ref().map(|user| user.tags.join(", ")).unwrap_or_default());
    let form =
        visit
            .new_form("Save user")
            .with(old.is_none().then(|| Field::text("name", "Name").required()))
            .with(Field::password("password", "Password").hint(hint).half())
            .with(Field::password("again", "The password again").half())
            .with(tags.hint(
                "Any of management, policymaker, monitoring, administrator and impersonator, with commas between.",
            ));
    let form = limits::add_fields(form, Limit::OF_USERS, old.as_ref().map_or(&Json::Null, |user| &user.limits));
    Ok(match old {
        Some(user) => Page::asking(format!("The user {}", quoted(&user.name)), form, Url::named("user", &user.name)),
        None => Page::asking("New user", form, Section::Users.url()),
    })
}

async fn set(visit: Visit) -> Result<Done> {
    let (Visit { api, caller, form, .. }, name) = (&visit, visit.either("name"));
    let old = api.user(caller, name).ok();
    if old.is_some() && !visit.query.has("name") {
        return Err(Error::bad_request(format_args!("there is a user {} already", quoted(name))));
    }
    if form.text("password") != form.text("again") {
        return Err(Error::bad_request("the two passwords differ"));
    }
    let wanted = limits::read(&visit, Limit::OF_USERS)?;
    let password = form.given("password").map_or(Password::Keep, |plain| Password::Plain(plain.to_owned()));
    api.put_user(caller, name, password, form.words("tags")).await?;
    limits::save(&visit, Limited::User(name.to_owned()), wanted, &old.map(|user| user.limits).unwrap_or_default())
        .await?;
    Ok(Done::new(Url::named("user", name), format!("The user {} has been saved.", quoted(name))))
}

async fn ask_delete(visit: Visit) -> Result<Page> {
    let user = visit.api.user(&visit.caller, visit.name())?;
    let own = if user.name == visit.caller.name() { " This is the user that you are logged in as." } else { "" };
    let warning =
        format!("{} is deleted with its permissions, and its connections are closed.{own}", quoted(&user.name));
    Ok(Page::asking(
        "Delete this user?",
        visit.new_form("Delete user").warning(warning),
        Url::named("user", &user.name),
    ))
}

async fn delete(visit: Visit) -> Result<Done> {
    visit.api.delete_user(&visit.caller, visit.name()).await?;
    Ok(Done::new(Section::Users.url(), format!("The user {} has been deleted.", quoted(visit.name()))))
}
