//! Warren's definitions and membership.
