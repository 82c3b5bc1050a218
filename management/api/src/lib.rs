//! Warren's HTTP API and metrics.
