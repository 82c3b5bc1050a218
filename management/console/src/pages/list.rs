//! What every list has: a search, an order and pages, all of which live in its address.

use warren_management::{ListQuery, Listing, Result};

use crate::show::{quoted, silence};
use crate::ui::{Action, Bar, Card, Cell, Column, Field, Page, Pager, Table};
use crate::url::Url;
use crate::web::Visit;

const PAGE_SIZE: usize = 50;
/// A list within another thing's page has this many rows, and a link to the rest.
pub(super) const EXCERPT_SIZE: usize = 12;

/// The start of a list.
pub(super) fn excerpt() -> ListQuery {
    ListQuery { page: Some(1), page_size: Some(EXCERPT_SIZE), ..ListQuery::default() }
}

/// A card for the start of a list of `total` things, all of which are at `rest`.
pub(super) fn excerpt_card(title: &str, total: usize, rest: Url) -> Card {
    if total <= EXCERPT_SIZE {
        return Card::new(title);
    }
    let remark = format!("The first {EXCERPT_SIZE} of {}", warren_show::text::count(total as u64));
    Card::new(title).remark(remark).action(Action::go("See all", rest))
}

/// A page of a list, as its address asks for it.
pub(super) struct List<'a> {
    visit: &'a Visit,
    pub query: ListQuery,
    /// The only vhost that is wanted.
    pub vhost: Option<&'a str>,
    /// What the search form must carry along.
    kept: Vec<&'static str>,
    by_vhost: bool,
    /// Its address asks for only some of its things.
    is_narrowed: bool,
}

impl<'a> List<'a> {
    pub(super) fn new(visit: &'a Visit) -> Result<Self> {
        let asked = &visit.query;
        let query = ListQuery {
            page: Some(asked.number("page")?.unwrap_or(1)),
            page_size: Some(PAGE_SIZE),
            name: asked.given("search").map(str::to_owned),
            use_regex: asked.has("regex"),
            sort: asked.given("sort").map(str::to_owned),
            sort_reverse: asked.text("order") == "desc",
        };
        Ok(Self {
            visit,
            query,
            vhost: asked.given("vhost"),
            kept: vec!["sort", "order"],
            by_vhost: true,
            is_narrowed: false,
        })
    }

    /// For things that are in no vhost.
    pub(super) fn global(self) -> Self {
        Self { by_vhost: false, ..self }
    }

    /// For a list that these parameters narrow.
    pub(super) fn narrowed_by(self, parameters: &[&'static str]) -> Self {
        let is_narrowed = parameters.iter().any(|name| self.visit.query.has(name));
        Self { is_narrowed, ..self.keeping(parameters) }
    }

    /// For a page on which these parameters choose the list.
    pub(super) fn keeping(mut self, parameters: &[&'static str]) -> Self {
        self.kept.extend(parameters);
        self
    }

    /// A form that makes one more, in the vhost that the list is about.
    pub(super) fn adding(&self, label: &'static str, form: &str) -> Action {
        Action::create(label, Url::of(form).with("vhost", self.visit.vhost()))
    }

    /// Its page, with the search form and the table. `title` is what its things are called.
    pub(super) fn page<T, const N: usize>(
        &self,
        title: &str,
        listing: Listing<T>,
        columns: [Column; N],
        row: impl Fn(T) -> [Cell; N],
    ) -> Result<Page> {
        let (asked, vhosts) = (&self.visit.query, self.visit.vhost_names()?);
        let has_choice = self.by_vhost && vhosts.len() > 1;
        let mut fields = vec![
            Field::search("search", "Search").value(asked.text("search")).example("Part of a name"),
            Field::check("regex", "Regex", self.query.use_regex),
        ];
        if has_choice {
            fields.push(Field::select("vhost", "Vhost", &vhosts).or_none("All").value(asked.text("vhost")));
        } else if let Some(vhost) = self.vhost {
            fields.push(Field::hidden("vhost", vhost));
        }
        fields
            .extend(self.kept.iter().filter(|name| asked.has(name)).map(|name| Field::hidden(name, asked.text(name))));

        let things = title.to_lowercase();
        let empty = match (&self.query.name, self.vhost) {
            (Some(search), _) if listing.total_count > 0 => format!("No {things} match {}.", quoted(search)),
            _ if self.by_vhost && vhosts.is_empty() => "You have no permissions in any vhost.".to_owned(),
            _ if self.is_narrowed => format!("There are no such {things}."),
            (_, Some(vhost)) => format!("There are no {things} in vhost {}.", quoted(vhost)),
            _ => format!("There are no {things}."),
        };
        let pager = Pager {
            url: self.visit.url.clone(),
            page: self.query.page.unwrap_or(1),
            page_size: PAGE_SIZE,
            total: listing.filtered_count,
            sort: asked.text("sort").to_owned(),
            descending: self.query.sort_reverse,
        };
        let table = Table::new(columns, listing.items.map(row)).or_say(empty).paged(pager);
        let table = if self.by_vhost && (!has_choice || self.vhost.is_some()) { table.without("Vhost") } else { table };
        let note = silence(&listing.silent_nodes, "What this list shows from there is out of date, or missing.");
        let search = Bar { page: self.visit.url.clone(), fields, submit: "Find" };
        Ok(Page::live(title).with_all(note).with(Card::of(search).with(table)))
    }
}
