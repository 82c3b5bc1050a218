//! Warren's web console.
