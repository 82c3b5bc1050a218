//! Warren's queue role.
