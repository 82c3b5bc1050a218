/* Moves code that a broker may never run behind the rest of the program.
 *
 * The kernel maps up to a few hundred KiB of a program at each page fault, so mixed with the rest, nearly all of it
 * would be resident. A pattern that is missing or matches too much costs only memory. */
SECTIONS {
  .text.cold : {
    /* The first match counts. These run at every start, and would be scattered by the patterns below. */
    *(.text.*clap_builder..derive* .text._ZN4core3ptr* .text.*warren_ramps..options*)
    /* The other commands. */
    *(.text.*warren_ctl* .text.*warren_perf* .text.*warren_broker8topology4read*)
    /* HTTP and gRPC. */
    *(.text.*17warren_management* .text.*5tonic* .text.*$tonic* .text.*hyper* .text.*reqwest*)
    *(.text.*axum..handler* .text.*warren_console* .text.*serde_json* .text.*http_body* .text._ZN2h2* .text._ZN4http*)
    /* TLS. */
    *(.text.*rustls* .text.*webpki* .text.*x509_parser*)
    /* Clusters. */
    *(.text.*warren_queue?replica* .text.*warren_queue..replica* .text.*openraft11replication* .text.*toml_parser*)
    *(.text.*warren_cast* .text.*warren_transport8datagram*)
    /* Shovels. */
    *(.text.*warren_ramps* .text.*lapin* .text._ZN3url*)
    /* Terminals. */
    *(.text.*warren_show* .text.*ratatui* .text.*crossterm* .text.*indicatif* .text.*comfy_table* .text.*clap_complete*)
    /* Patterns, dates, and the sorting of long lists. */
    *(.text.*regex* .text.*jiff* .text._ZN4core5slice4sort6stable* .text._ZN4core5slice4sort8unstable*)
    *(.text._ZN4core5slice4sort6select*)
    *(.text._ZN4core5slice4sort6shared5pivot* .text._ZN4core5slice4sort6shared9smallsort*sort?_stable*)
  }
} INSERT AFTER .text;
