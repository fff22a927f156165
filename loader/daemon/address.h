/* The URLs of daemons: ipc://PATH, tcp://HOST:PORT and tls+tcp://HOST:PORT. */
#ifndef HR_LOADER_DAEMON_ADDRESS_H
#define HR_LOADER_DAEMON_ADDRESS_H

#include <netdb.h>
#include <stdbool.h>

#include "headrace/error.h"

typedef enum hr_scheme {
    HR_SCHEME_IPC,
    HR_SCHEME_TCP,
    HR_SCHEME_TLS
} hr_scheme;

typedef struct hr_address {
    hr_scheme scheme;
    char place[256]; /* the path, or the host without brackets */
    char port[8];
    char url[288];
} hr_address;

/* No error repeats a URL that might hold a secret. */
hr_status hr_address_parse(hr_address *address, const char *url, hr_error *error);
/* The caller frees the list with freeaddrinfo. */
hr_status hr_address_resolve(const hr_address *address, struct addrinfo **list, hr_error *error);
/* For listening: puts one numeric address in the host's place, so that what is checked is what is
 * bound. */
hr_status hr_address_pin(hr_address *address, bool *is_loopback, hr_error *error);
void hr_address_set_port(hr_address *address, unsigned port);

#endif
