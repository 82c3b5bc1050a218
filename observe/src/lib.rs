//! What a node reports of itself, and how other nodes ask.
