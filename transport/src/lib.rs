//! Warren's memory and TCP links.
