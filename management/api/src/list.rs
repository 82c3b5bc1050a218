//! Searching, sorting and paging, for every list.
//!
//! They work on *rows*, which only point at what they stand for. A row becomes a view when its turn comes to be sent,
//! so a page costs one pass over the rows, and no list is ever in memory as text.

use std::cmp::Ordering;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use serde::Serialize;
use serde_json::Value as Json;
use warren_catalog::Pattern;

use crate::{Error, Result};

/// The size of a page if none is given.
pub const DEFAULT_PAGE_SIZE: usize = 100;
/// The largest page. A larger one is refused.
pub const MAX_PAGE_SIZE: usize = 500;
/// How long a search may keep the API's thread from other requests. Then it is refused.
const MAX_SEARCH_TIME: Duration = Duration::from_secs(2);
/// The clock is read once for so many rows.
const ROWS_PER_CLOCK_READ: usize = 16;
/// A sort that needs the view of every row lets other requests have a turn after so many, which is a few milliseconds.
const ROWS_PER_TURN: usize = 128;

/// Which part of a list is wanted. The default is all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListQuery {
    /// The page, from one.
    pub page: Option<usize>,
    /// Its size, if not [`DEFAULT_PAGE_SIZE`].
    pub page_size: Option<usize>,
    /// Only things whose name contains this, in either case.
    pub name: Option<String>,
    /// `name` is a regular expression.
    pub use_regex: bool,
    /// The field to sort by, with dots between the steps into an object.
    pub sort: Option<String>,
    /// The greatest comes first.
    pub sort_reverse: bool,
}

/// Where a page lies in its list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Paging {
    /// Its number, from one.
    pub page: usize,
    /// How many pages there are. An empty list has none, and yet its first may be asked for.
    pub page_count: usize,
    /// The most that a page holds.
    pub page_size: usize,
}

/// A list, or one page of it.
pub struct Listing<T> {
    /// How many things the caller may see.
    pub total_count: usize,
    /// How many of those the search found.
    pub filtered_count: usize,
    /// Set if a page was asked for.
    pub paging: Option<Paging>,
    /// The nodes that did not answer, whose connections are left out, and whose counts are the last that they gave.
    pub silent_nodes: Vec<String>,
    /// Some of its messages cannot be counted, since a silent node has never said anything of them.
    pub lacks_counts: bool,
    /// The things, each made when it is taken.
    pub items: Box<dyn ExactSizeIterator<Item = T> + Send>,
}

impl<T> Listing<T> {
    pub(crate) fn without(self, silent_nodes: Vec<String>) -> Self {
        Self { silent_nodes, ..self }
    }
}

/// What stands for a thing while its list is searched and sorted.
pub(crate) trait Row {
    /// The order of the list when no other is asked for, which also settles ties.
    fn place(&self) -> impl Ord;

    /// What a search looks at.
    fn names(&self) -> impl IntoIterator<Item = &[u8]>;
}

/// Makes a view its own row. It is placed by the fields that are given, and searched by the last of them.
macro_rules! own_row {
    ($view:ty: $($outer:ident),*; $name:ident) => {
        impl $crate::list::Row for $view {
            fn place(&self) -> impl Ord {
                ($(&self.$outer,)* &self.$name,)
            }

            fn names(&self) -> impl IntoIterator<Item = &[u8]> {
                [self.$name.as_bytes()]
            }
        }
    };
}
pub(crate) use own_row;

/// A field's value, as far as sorting needs it.
#[derive(Debug, PartialEq, PartialOrd)]
pub(crate) enum Key {
    Absent,
    Number(f64),
    Text(Box<str>),
}

impl Key {
    /// The field at `path` of a view.
    pub(crate) fn of(view: &impl Serialize, path: &str) -> Self {
        let view = serde_json::to_value(view).unwrap_or_default();
        match path.split('.').try_fold(&view, |value, step| value.get(step)) {
            None | Some(Json::Null) => Self::Absent,
            Some(Json::Bool(flag)) => Self::Number(u8::from(*flag).into()),
            Some(Json::Number(number)) => number.as_f64().map_or(Self::Absent, Self::Number),
            Some(Json::String(text)) => Self::Text(text.as_str().into()),
            Some(other) => Self::Text(other.to_string().into()),
        }
    }
}

/// Rows on their way to becoming a [`Listing`].
pub(crate) struct Selection<R> {
    pub(crate) rows: Vec<R>,
    total_count: usize,
    filtered_count: usize,
    paging: Option<Paging>,
}

impl ListQuery {
    /// The rows that the search finds.
    pub(crate) fn search<R: Row>(&self, mut rows: Vec<R>) -> Result<Selection<R>> {
        let total_count = rows.len();
        if let Some(name) = self.name.as_deref().filter(|name| !name.is_empty()) {
            let source = if self.use_regex { name.into() } else { fancy_regex::escape(name) };
            let pattern = Pattern::new(&format!("(?i){source}")).map_err(Error::bad_request)?;
            let (deadline, mut seen, mut is_late) = (Instant::now() + MAX_SEARCH_TIME, 0, false);
            rows.retain(|row| {
                seen += 1;
                is_late |= seen % ROWS_PER_CLOCK_READ == 0 && Instant::now() > deadline;
                !is_late && row.names().into_iter().any(|name| pattern.is_match(name))
            });
            if is_late {
                return Err(Error::bad_request(format_args!("the search takes more than {MAX_SEARCH_TIME:?}")));
            }
        }
        let paging = self.page.map(|page| self.paging(page, rows.len())).transpose()?;
        Ok(Selection { total_count, filtered_count: rows.len(), rows, paging })
    }

    fn paging(&self, page: usize, count: usize) -> Result<Paging> {
        let page_size = self.page_size.unwrap_or(DEFAULT_PAGE_SIZE);
        if page == 0 || !(1..=MAX_PAGE_SIZE).contains(&page_size) {
            let reason = format!("Invalid pagination parameters: page number {page}, page size {page_size}");
            return Err(Error::new(StatusCode::BAD_REQUEST, "invalid_pagination_parameters", reason));
        }
        let page_count = count.div_ceil(page_size);
        if page > page_count.max(1) {
            let reason = format!("Page out of range, page: {page} page size: {page_size}, len: {count}");
            return Err(Error::new(StatusCode::BAD_REQUEST, "page_out_of_range", reason));
        }
        Ok(Paging { page, page_count, page_size })
    }

    /// The field to sort by, if there is one.
    pub(crate) fn field(&self) -> Option<&str> {
        self.sort.as_deref().filter(|field| !field.is_empty())
    }

    /// The whole way from rows to a listing, for a list whose views need nothing but their rows.
    pub(crate) fn list<R: Row + Send + 'static, T: Serialize>(
        &self,
        rows: Vec<R>,
        view: impl Fn(&R) -> T + Send + 'static,
    ) -> Result<Listing<T>> {
        let found = self.search(rows)?;
        let page = match self.field() {
            Some(field) => found.sorted_by_key(self, |row| Key::of(&view(row), field)),
            None => found.sorted(self),
        };
        Ok(page.into_listing(move |row| view(&row)))
    }

    /// The same for a list that may be long. Other requests go on while it is sorted.
    pub(crate) async fn list_in_turns<R: Row + Send + 'static, T: Serialize>(
        &self,
        rows: Vec<R>,
        view: impl Fn(&R) -> T + Send + Sync + 'static,
    ) -> Result<Listing<T>> {
        let found = self.search(rows)?;
        let page = match self.field() {
            Some(field) => found.sorted_in_turns(self, field, &view).await,
            None => found.sorted(self),
        };
        Ok(page.into_listing(move |row| view(&row)))
    }

    /// The same, for views that are small and few enough to be their own rows.
    pub(crate) fn list_views<T: Row + Clone + Serialize + Send + 'static>(&self, views: Vec<T>) -> Result<Listing<T>> {
        self.list(views, T::clone)
    }
}

impl<R: Row> Selection<R> {
    /// The wanted page, in the list's own order.
    pub(crate) fn sorted(self, query: &ListQuery) -> Self {
        self.sorted_by(query, |_, _| Ordering::Equal)
    }

    /// The wanted page, in an order that is cheap to work out again and again.
    pub(crate) fn sorted_by(mut self, query: &ListQuery, order: impl Fn(&R, &R) -> Ordering) -> Self {
        let order = |this: &R, other: &R| order(this, other).then_with(|| this.place().cmp(&other.place()));
        self.rows = cut(self.rows, self.paging, query.sort_reverse, order);
        self
    }

    /// The wanted page, by a key that is worked out once for each row.
    pub(crate) fn sorted_by_key(mut self, query: &ListQuery, mut key: impl FnMut(&R) -> Key) -> Self {
        let keyed = self.rows.into_iter().map(|row| (key(&row), row));
        let keyed = cut(keyed, self.paging, query.sort_reverse, |(this_key, this), (other_key, other)| {
            this_key.partial_cmp(other_key).unwrap_or(Ordering::Equal).then_with(|| this.place().cmp(&other.place()))
        });
        self.rows = keyed.into_iter().map(|(_, row)| row).collect();
        self
    }

    /// The wanted page, by a field of each row's view. Those take long to make, so other requests go on meanwhile.
    pub(crate) async fn sorted_in_turns<T: Serialize>(
        self,
        query: &ListQuery,
        field: &str,
        view: impl Fn(&R) -> T,
    ) -> Self {
        let mut keys = Vec::with_capacity(self.rows.len());
        while keys.len() < self.rows.len() {
            keys.extend(self.rows[keys.len()..].iter().take(ROWS_PER_TURN).map(|row| Key::of(&view(row), field)));
            tokio::task::yield_now().await;
        }
        let mut keys = keys.into_iter();
        self.sorted_by_key(query, |_| keys.next().unwrap_or(Key::Absent))
    }

    pub(crate) fn into_listing<T>(mut self, view: impl FnMut(R) -> T + Send + 'static) -> Listing<T>
    where
        R: Send + 'static,
    {
        self.rows.shrink_to_fit();
        let Self { rows, total_count, filtered_count, paging } = self;
        let items = Box::new(rows.into_iter().map(view));
        Listing { total_count, filtered_count, paging, silent_nodes: Vec::new(), lacks_counts: false, items }
    }
}

/// Gives the page, in order, in linear time. Most rows are compared once, with the last that could still be in it, and
/// are dropped while they are still in the processor's cache.
fn cut<R>(
    rows: impl IntoIterator<Item = R>,
    paging: Option<Paging>,
    is_reversed: bool,
    order: impl Fn(&R, &R) -> Ordering,
) -> Vec<R> {
    let order = |this: &R, other: &R| if is_reversed { order(other, this) } else { order(this, other) };
    let (start, end) = paging.map_or((0, usize::MAX), |it| ((it.page - 1) * it.page_size, it.page * it.page_size));
    let narrow = |kept: &mut Vec<R>| {
        kept.select_nth_unstable_by(end - 1, order);
        kept.truncate(end);
    };
    let (mut kept, mut is_narrowed) = (Vec::new(), false);
    for row in rows {
        if !is_narrowed || order(&row, &kept[end - 1]).is_lt() {
            kept.push(row);
            if kept.len() / 2 == end {
                narrow(&mut kept);
                is_narrowed = true;
            }
        }
    }
    if kept.len() > end {
        narrow(&mut kept);
    }
    if start > 0 {
        kept.select_nth_unstable_by(start, order);
        kept.drain(..start);
    }
    kept.sort_unstable_by(order);
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Debug, PartialEq, Serialize)]
    struct Thing {
        name: String,
        size: u8,
    }

    own_row!(Thing: ; name);

    #[test]
    fn the_pages_of_any_order_add_up_to_the_sorted_list() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut things: Vec<_> =
                (0..random.usize(..40)).map(|n| Thing { name: format!("t{n}"), size: random.u8(..4) }).collect();
            random.shuffle(&mut things);
            let (size, sort_reverse) = (random.usize(1..12), random.bool());
            let query =
                ListQuery { page_size: Some(size), sort: Some("size".into()), sort_reverse, ..Default::default() };
            let page = |page| ListQuery { page: Some(page), ..query.clone() }.list_views(things.clone());
            let paged: Vec<_> = (1..).map_while(|number| page(number).ok()).flat_map(|listing| listing.items).collect();
            things.sort_by_key(|thing| (thing.size, thing.name.clone()));
            if sort_reverse {
                things.reverse();
            }
            assert_eq!(paged, things);
        }
    }

    #[tokio::test]
    async fn other_tasks_run_while_a_long_list_is_sorted() {
        let thing = |n: usize| Thing { name: format!("t{n:04}"), size: (n % 7) as u8 };
        let things = Vec::from_iter((0..3 * ROWS_PER_TURN + 1).map(thing));
        let query = ListQuery { sort: Some("size".into()), ..Default::default() };
        let other = tokio::spawn(async {});
        let sorted = query.list_in_turns(things.clone(), Thing::clone).await.unwrap();
        assert!(other.is_finished());
        assert!(sorted.items.eq(query.list_views(things).unwrap().items));
    }

    #[test]
    fn a_name_is_plain_text_in_either_case_unless_it_is_called_a_regex() {
        let things = ["A.b", "axb", "c"].map(|name| Thing { name: name.into(), size: 0 }).to_vec();
        let found = |name: &str, use_regex| {
            let query = ListQuery { name: Some(name.into()), use_regex, ..Default::default() };
            query.list_views(things.clone()).map(|listing| listing.filtered_count).ok()
        };
        assert_eq!([found("a.B", false), found("a.B", true)], [Some(1), Some(2)]);
        assert_eq!([found("(", false), found("(", true)], [Some(0), None]);
    }
}
