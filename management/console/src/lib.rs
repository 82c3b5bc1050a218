//! Warren's web console: pages rendered on the server, with one stylesheet and one small script.
//!
//! It must never decide who may do what, or know how anything is done. Every page calls the operations of the HTTP API
//! as the user who has logged in.
//!
//! | Module | Job |
//! | --- | --- |
//! | `web` | Routes, logins, tokens and headers |
//! | `pages` | Each page and command: asks the API, and arranges the answer |
//! | `show` | How nodes, histories, routes and messages are shown. No I/O |
//! | `ui`, `draw` | Tables, forms and cards; charts, the map and routes. They know nothing of the broker |

mod draw;
mod pages;
mod show;
mod ui;
mod url;
mod web;

pub use web::router;
