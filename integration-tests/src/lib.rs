//! Warren's tests through real clients and processes.
