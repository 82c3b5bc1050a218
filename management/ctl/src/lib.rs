//! Warren's commands for daily work, over its HTTP API.
