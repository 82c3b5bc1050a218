//! Warren's router role.
