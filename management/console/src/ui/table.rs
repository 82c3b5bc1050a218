//! Tables, with the links that sort them and turn their pages.

use askama::Template;

use super::Cell;
use crate::url::Url;
use warren_show::text;

#[derive(Clone, Copy)]
pub(crate) struct Column {
    title: &'static str,
    numeric: bool,
    /// The API's name for the field that it sorts by.
    sort: Option<&'static str>,
}

impl Column {
    pub(crate) const fn text(title: &'static str) -> Self {
        Self { title, numeric: false, sort: None }
    }

    pub(crate) const fn number(title: &'static str) -> Self {
        Self { title, numeric: true, sort: None }
    }

    /// For a row's commands.
    pub(crate) const ACTIONS: Self = Self::number("");

    pub(crate) const fn by(self, field: &'static str) -> Self {
        Self { sort: Some(field), ..self }
    }
}

/// Where a table's rows are in a longer list.
pub(crate) struct Pager {
    /// The page that the table is on.
    pub url: Url,
    /// From one.
    pub page: usize,
    pub page_size: usize,
    pub total: usize,
    pub sort: String,
    pub descending: bool,
}

impl Pager {
    fn pages(&self) -> usize {
        self.total.div_ceil(self.page_size).max(1)
    }

    fn range(&self) -> String {
        let [first, last, total] =
            [(self.page - 1) * self.page_size + 1, (self.page * self.page_size).min(self.total), self.total]
                .map(|number| text::count(number as u64));
        if self.pages() == 1 { format!("{total} in all") } else { format!("{first}–{last} of {total}") }
    }

    /// Each step's label, and where it leads unless that is here.
    fn steps(&self) -> Vec<(&'static str, Option<Url>)> {
        let (page, last) = (self.page, self.pages());
        let steps = [("First", 1), ("Previous", (page - 1).max(1)), ("Next", (page + 1).min(last)), ("Last", last)];
        let link = |(label, to): (_, usize)| (label, (to != page).then(|| self.url.with("page", to.to_string())));
        steps.into_iter().filter(|_| last > 1).map(link).collect()
    }
}

#[derive(Template)]
#[template(path = "table.html")]
pub(crate) struct Table {
    columns: Vec<Column>,
    rows: Vec<Vec<Cell>>,
    /// What it says when it has no rows.
    empty: String,
    pager: Option<Pager>,
}

impl Table {
    pub(crate) fn new<const N: usize>(columns: [Column; N], rows: impl IntoIterator<Item = [Cell; N]>) -> Self {
        let rows = rows.into_iter().map(Vec::from).collect();
        Self { columns: columns.into(), rows, empty: "None.".to_owned(), pager: None }
    }

    pub(crate) fn or_say(self, empty: impl Into<String>) -> Self {
        Self { empty: empty.into(), ..self }
    }

    pub(crate) fn paged(self, pager: Pager) -> Self {
        Self { pager: Some(pager), ..self }
    }

    /// Without a column that would say the same in every row.
    pub(crate) fn without(mut self, title: &str) -> Self {
        if let Some(index) = self.columns.iter().position(|column| column.title == title) {
            self.columns.remove(index);
            self.rows.iter_mut().for_each(|row| _ = row.remove(index));
        }
        self
    }

    /// Without this column, if no row has anything in it.
    pub(crate) fn without_empty(self, title: &str) -> Self {
        let index = self.columns.iter().position(|column| column.title == title);
        if index.is_some_and(|index| self.rows.iter().all(|row| row[index].is_empty())) {
            self.without(title)
        } else {
            self
        }
    }

    /// How the rows are ordered, if it is by this column.
    fn order(&self, column: &Column) -> Option<&'static str> {
        let pager = self.pager.as_ref().filter(|pager| Some(pager.sort.as_str()) == column.sort)?;
        Some(if pager.descending { "descending" } else { "ascending" })
    }

    /// Sorts by this column: the other way if it does already, and else with the largest number or the first name on top.
    fn sorter(&self, column: &Column) -> Option<Url> {
        let (pager, field) = (self.pager.as_ref()?, column.sort?);
        let descending = if pager.sort == field { !pager.descending } else { column.numeric };
        Some(pager.url.without("page").with("sort", field).with("order", if descending { "desc" } else { "asc" }))
    }
}
