/* Moves code that a broker may never run behind the rest of the program.
 *
 * The kernel maps up to a few hundred KiB of a program at each page fault, so mixed with the rest, nearly all of it
 * would be resident. A pattern that is missing or matches too much costs only memory. */
SECTIONS {
  .text.cold : {
    /* The first match counts. These run at every start, and would be scattered by the patterns below. */
    *(.text.*clap_builder..derive* .text._ZN4core3ptr* .text.*warren_ramps..options*)
    /* What every node of a cluster runs: its topology, gRPC and TLS. */
    *(.text.*warren_broker8topology4read* .text.*toml_parser* .text.*5tonic* .text.*$tonic* .text._ZN2h2* .text._ZN4http*)
    *(.text._ZN5hyper5proto2h2* .text.*hyper..proto..h2* .text._ZN6rustls* .text.*$rustls* .text.*tokio_rustls*)
    /* HTTP, and clients' certificates. */
    *(.text.*hyper* .text.*http_body* .text.*rustls* .text.*webpki* .text.*x509_parser*)
    *(.text.*17warren_management* .text.*reqwest* .text.*axum..handler* .text.*warren_console* .text.*serde_json*)
    /* The other commands. */
    *(.text.*warren_ctl* .text.*warren_perf* .text.*warren_client* .text.*help_template* .text.*8recovery10inspection*)
    *(.text.*3cli7cluster* .text.*3cli8topology* .text.*3cli5admin* .text.*3cli5queue* .text.*3cli7storage*)
    /* Logins, permissions, and what only an operator sets off. */
    *(.text._ZN6argon2* .text.*warren_access9reception* .text.*7pattern6linear* .text.*8matching7explain*)
    *(.text.*5queue8resuming* .text.*5queue6moving* .text.*7service8operator*)
    /* Ciphers that only some clients or some processors use. */
    *avx512*(.text) *p521*(.text) *p384*(.text) *p256*(.text) *mldsa*(.text) *rsaz*(.text) *mont*(.text) *chacha*(.text)
    *(.text.*mldsa* .text.*ml_dsa* .text.*p224* .text.*p384* .text.*p521* .text.*nistz256* .text.*mlkem512* .text.*mlkem1024*)
    *(.text.aws_lc*_RSA_* .text.aws_lc*_rsa_* .text.aws_lc*_BN_* .text.aws_lc*_bn_* .text.aws_lc*_EC_* .text.aws_lc*_ec_*)
    /* Diagnostics, and the shrinking of large maps. */
    *(.text.*core..fmt..Debug* .text.*display_more* .text.*BalancingContext*)
    *(.text.*backtrace_rs* .text.*gimli* .text.*addr2line* .text.*miniz_oxide* .text.*rustc_demangle*)
    /* Replicas and datagrams. */
    *(.text.*warren_queue?replica* .text.*warren_queue..replica* .text.*openraft11replication*)
    *(.text.*warren_cast* .text.*warren_transport8datagram*)
    /* Shovels. */
    *(.text.*warren_ramps* .text.*lapin* .text._ZN3url* .text._ZN4idna* .text.*warren_shovels4spec*)
    /* Terminals. */
    *(.text.*warren_show* .text.*ratatui* .text.*crossterm* .text.*indicatif* .text.*comfy_table* .text.*clap_complete*)
    *(.text._ZN7console* .text._ZN7kasuari*)
    /* Patterns, dates, and the sorting of long lists. */
    *(.text.*regex* .text.*jiff* .text._ZN4time* .text._ZN4core5slice4sort6stable* .text._ZN4core5slice4sort8unstable*)
    *(.text._ZN4core5slice4sort6select*)
    *(.text._ZN4core5slice4sort6shared5pivot* .text._ZN4core5slice4sort6shared9smallsort*sort?_stable*)
  }
} INSERT AFTER .text;
